import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.WindowedSerdes;

/** The workloads of contenders.py in Kafka Streams, with the same argument and the same output. */
public class Peer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final AtomicLong RECORDS = new AtomicLong();

    public static void main(String[] args) throws Exception {
        var run = JSON.readTree(args[0]);
        var settings = new Properties();
        settings.put("bootstrap.servers", run.get("address").asText());
        settings.put("application.id", run.get("name").asText());
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", 0); // so that it too writes every update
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

        var span = run.get("spans").get(0);
        long[] first = markAt(span.get(0).asLong()), last = markAt(span.get(1).asLong());
        var sample = Map.of(
                "events", last[0] - first[0],
                "seconds", (last[1] - first[1]) / 1e9,
                "cpu_secs", (last[2] - first[2]) / 1e9,
                "peak_mb", peakMegabytes());
        System.out.println(JSON.writeValueAsString(Map.of("seen", last[0], "samples", List.of(sample))));
        Runtime.getRuntime().halt(0);
    }

    static StreamsBuilder workload(JsonNode run) {
        var builder = new StreamsBuilder();
        var output = run.get("name").asText() + "-out";
        var text = Serdes.String();
        var orders = builder.stream(run.get("topic").asText(), Consumed.with(text, Serdes.ByteArray()))
                .mapValues(Peer::decode);
        var grouped = orders.groupByKey(Grouped.keySerde(text));
        switch (run.get("workload").asText()) {
            case "filter and map" -> orders.filter((key, order) -> order.get("total").asDouble() >= 55)
                    .mapValues(Peer::summary)
                    .to(output, Produced.with(text, text));
            case "count per key" -> grouped.count().toStream().to(output, Produced.with(text, Serdes.Long()));
            default -> grouped
                    .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(60)))
                    .count()
                    .toStream()
                    .to(output, Produced.with(
                            WindowedSerdes.timeWindowedSerdeFrom(String.class, 10_000), Serdes.Long()));
        }
        return builder;
    }

    static JsonNode decode(byte[] value) {
        RECORDS.incrementAndGet();
        try {
            return JSON.readTree(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String summary(JsonNode order) {
        var summary = JSON.createObjectNode();
        summary.set("order", order.get("order_number"));
        summary.set("total", order.get("total"));
        summary.set("city", order.get("address").get("city"));
        return summary.toString();
    }

    static long[] markAt(long count) throws InterruptedException {
        while (RECORDS.get() < count) {
            Thread.sleep(5);
        }
        var cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
        return new long[] {RECORDS.get(), System.nanoTime(), cpu.toNanos()};
    }

    static double peakMegabytes() throws IOException {
        var status = Path.of("/proc/self/status");
        var found = Files.exists(status) ? Files.readString(status) : "VmHWM: 0";
        return Long.parseLong(found.replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1")) * 1024 / 1e6;
    }
}
