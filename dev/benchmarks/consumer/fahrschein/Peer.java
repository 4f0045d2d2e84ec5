import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.OffsetDateTime;
import java.util.Locale;
import java.util.Map;
import java.util.Scanner;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import org.zalando.fahrschein.ManagedCursorManager;
import org.zalando.fahrschein.NakadiClient;
import org.zalando.fahrschein.NoBackoffStrategy;
import org.zalando.fahrschein.StreamParameters;
import org.zalando.fahrschein.domain.Subscription;
import org.zalando.fahrschein.http.api.ContentEncoding;
import org.zalando.fahrschein.http.simple.SimpleRequestFactory;

/**
 * Counts events as maps. Arguments: URL, subscription, batch limit, uncommitted limit. Each line of
 * input asks for a sample: the seconds to wait, and the seconds to measure.
 */
public class Peer {
    public static void main(String[] args) throws Exception {
        var events = new AtomicLong();
        var reader = new Thread(() -> consume(args, events));
        reader.setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        reader.setDaemon(true);
        reader.start();

        for (var input = new Scanner(System.in); input.hasNext(); ) {
            sample(events, input.next(), input.next());
        }
    }

    static void sample(AtomicLong events, String wait, String seconds) throws Exception {
        sleep(wait);
        long first = events.get(), began = System.nanoTime(), cpu = cpuNanos();
        sleep(seconds);
        System.out.printf(
                Locale.ROOT,
                "{\"events\": %d, \"seconds\": %f, \"cpu_secs\": %f, \"peak_mb\": %f}%n",
                events.get() - first,
                (System.nanoTime() - began) / 1e9,
                (cpuNanos() - cpu) / 1e9,
                peakMegabytes());
    }

    static void consume(String[] args, AtomicLong events) {
        var requests = new SimpleRequestFactory(ContentEncoding.IDENTITY);
        var url = URI.create(args[0]);
        var cursors = new ManagedCursorManager(url, requests);
        var client = NakadiClient.builder(url, requests).withCursorManager(cursors).build();
        var subscription = new Subscription(
                args[1], "bench", Set.of("order.placed"), "default", OffsetDateTime.now(), null);
        cursors.addSubscription(subscription);
        try {
            var parameters = new StreamParameters()
                    .withBatchLimit(Integer.parseInt(args[2]))
                    .withMaxUncommittedEvents(Integer.parseInt(args[3]));
            client.stream(subscription)
                    .withBackoffStrategy(new NoBackoffStrategy())
                    .withStreamParameters(parameters)
                    .listen(Map.class, batch -> events.addAndGet(batch.size()));
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }

    static void sleep(String seconds) throws InterruptedException {
        Thread.sleep((long) (Double.parseDouble(seconds) * 1000));
    }

    static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    static double peakMegabytes() throws IOException {
        var status = Path.of("/proc/self/status");
        if (!Files.exists(status)) {
            return 0;
        }
        var kibibytes = Files.readString(status).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1");
        return Long.parseLong(kibibytes) * 1024 / 1e6;
    }
}
