import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.WindowedSerdes;

/** The workloads of contenders.py in Kafka Streams, with the same argument and the same output. */
public class Peer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final AtomicLong RECORDS = new AtomicLong();
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile Thread processingThread;

    public static void main(String[] args) throws Exception {
        var run = JSON.readTree(args[0]);
        var settings = new Properties();
        settings.put("bootstrap.servers", run.get("address").asText());
        settings.put("application.id", run.get("name").asText());
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", 0); // so that it too writes every update
        // As nakadipy has them with a backlog. The defaults, 100 ms and 16 kB, would slow it down.
        settings.put("commit.interval.ms", 500);
        settings.put("producer.batch.size", 1_000_000);
        settings.put("producer.compression.type", "lz4");
        settings.put("enable.metrics.push", false);
        settings.put("state.dir", "state");
        var streams = new KafkaStreams(workload(run).build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();

        while (RECORDS.get() == 0) {
            Thread.sleep(10);
        }
        System.out.println("ready");
        if (System.in.read() >= 0) {
            var marks = run.get("marks");
            var samples = new ArrayList<Map<String, Number>>();
            var first = readClocksAt(marks.get(0));
            for (int number = 1; number < marks.size(); number++) {
                var last = readClocksAt(marks.get(number));
                samples.add(Map.of(
                        "events", last[0] - first[0],
                        "seconds", (last[1] - first[1]) / 1e9,
                        "cpu_secs", (last[2] - first[2]) / 1e9,
                        "thread_cpu_secs", (last[3] - first[3]) / 1e9,
                        "peak_mb", peakMegabytes()));
                first = last;
            }
            System.out.println(JSON.writeValueAsString(samples));
            System.in.readAllBytes();
        }
        streams.close();
        System.out.println(RECORDS.get());
        Runtime.getRuntime().halt(0);
    }

    static StreamsBuilder workload(JsonNode run) {
        var builder = new StreamsBuilder();
        var output = run.get("name").asText() + "-out";
        var text = Serdes.String();
        var flights = builder.stream(run.get("topic").asText(), Consumed.with(text, Serdes.ByteArray()))
                .mapValues(Peer::decode);
        switch (run.get("workload").asText()) {
            case "filter and map" -> flights.filter((key, flight) -> flight.get("distance").asInt() >= 1000)
                    .mapValues(Peer::summary)
                    .to(output, Produced.with(text, text));
            case "count per key" -> grouped(flights)
                    .count()
                    .toStream()
                    .mapValues(count -> count.toString())
                    .to(output, Produced.with(text, text));
            default -> grouped(flights)
                    .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(60)))
                    .count()
                    .toStream()
                    .mapValues(count -> count.toString())
                    .to(output, Produced.with(WindowedSerdes.timeWindowedSerdeFrom(String.class, 10_000), text));
        }
        return builder;
    }

    static KGroupedStream<String, JsonNode> grouped(KStream<String, JsonNode> flights) {
        return flights.filter((key, flight) -> flight.get("distance").asInt() > 0)
                .groupByKey(Grouped.keySerde(Serdes.String()));
    }

    static JsonNode decode(byte[] value) {
        if (RECORDS.incrementAndGet() == 1) {
            processingThread = Thread.currentThread();
        }
        try {
            return JSON.readTree(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String summary(JsonNode flight) {
        var summary = JSON.createObjectNode();
        for (var field : List.of("flight", "dest", "distance")) {
            summary.set(field, flight.get(field));
        }
        return summary.toString();
    }

    static long[] readClocksAt(JsonNode mark) throws InterruptedException {
        var deadline = System.nanoTime() + (long) (mark.get(1).asDouble() * 1e9);
        while (RECORDS.get() < mark.get(0).asLong() && System.nanoTime() < deadline) {
            Thread.sleep(10);
        }
        var threadCpu = THREADS.getThreadCpuTime(processingThread.getId());
        var cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
        return new long[] {RECORDS.get(), System.nanoTime(), cpu.toNanos(), threadCpu};
    }

    static double peakMegabytes() throws IOException {
        var status = Path.of("/proc/self/status");
        var found = Files.exists(status) ? Files.readString(status) : "VmHWM: 0";
        return Long.parseLong(found.replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1")) * 1024 / 1e6;
    }
}
