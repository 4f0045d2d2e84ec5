import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.common.utils.AppInfoParser;
import org.apache.kafka.streams.*;

/** Reads the inputs as JSON, and writes what the topologies that the arguments name make of them. */
public class Recorder {
    record Input(int side, String key, String value, long time) {}

    /** `topics` has each topology's inputs. `keys` are in Base64. */
    record Job(Map<String, List<String>> topics, List<List<Input>> runs, List<byte[]> keys) {}

    public static void main(String[] arguments) throws Exception {
        var json = new ObjectMapper();
        var job = json.readValue(System.in, Job.class);
        if (!job.topics.keySet().equals(Topologies.ALL.keySet())) {
            throw new IllegalStateException("Python's topologies are not " + Topologies.ALL.keySet());
        }
        var outputs = new TreeMap<String, Object>();
        var allowances = new TreeMap<String, Map<String, Boolean>>();
        for (var name : arguments) {
            System.err.println(name);
            var all = new Allowances(null);
            var runs = job.runs.stream().map(run -> run(name, job, run, all)).toList();
            outputs.put(name, runs);
            for (var row : all.used) {
                boolean matters = false;
                for (int i = 0; i < runs.size() && !matters; i++) {
                    matters = !runs.get(i).equals(run(name, job, job.runs.get(i), new Allowances(row)));
                }
                allowances.computeIfAbsent(row, unused -> new TreeMap<>()).put(name, matters);
            }
        }
        json.writeValue(System.out, Map.of(
            "kafka", AppInfoParser.getVersion(),
            "outputs", outputs,
            "allowances", allowances,
            "numbers_and_text", Samples.numbersAndText(),
            "windowed_keys", Samples.windowedKeys(),
            "partitions", Samples.partitions(job.keys)));
    }

    /** For each input, the records that it caused. */
    static List<List<List<Object>>> run(String name, Job job, List<Input> inputs, Allowances allow) {
        var builder = new StreamsBuilder();
        Topologies.ALL.get(name).apply(new Topologies(builder, allow))
            .map((key, value) -> KeyValue.pair(text(key), text(value)))
            .to("out");
        var topics = job.topics.get(name);
        var results = new ArrayList<List<List<Object>>>();
        try (var driver = new TopologyTestDriver(builder.build(), settings(name), Instant.EPOCH)) {
            var out = driver.createOutputTopic("out", new StringDeserializer(), new StringDeserializer());
            var text = new StringSerializer();
            allow.atStart(driver);
            for (var input : inputs) {
                allow.beforeEachInput(driver);
                driver.createInputTopic(topics.get(input.side % topics.size()), text, text)
                    .pipeInput(input.key, input.value, input.time);
                results.add(out.readRecordsToList().stream()
                    .map(record -> Arrays.<Object>asList(record.key(), record.value(), record.timestamp()))
                    .toList());
            }
        }
        return results;
    }

    static String text(Object item) {
        if (item instanceof org.apache.kafka.streams.kstream.Windowed<?> key) {
            return key.key() + "@" + key.window().start() + "+" + (key.window().end() - key.window().start());
        }
        return item == null ? null : item.toString();
    }

    static Properties settings(String name) {
        var settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "recorder");
        settings.put(StreamsConfig.STATE_DIR_CONFIG, System.getProperty("java.io.tmpdir") + "/state");
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, name.startsWith("cached") ? 1 << 20 : 0);
        settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
        settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
        return settings;
    }
}
