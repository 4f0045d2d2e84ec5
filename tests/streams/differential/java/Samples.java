import java.util.*;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.kstream.internals.*;

/** The bytes of Java's serdes, and the partitions that its producer picks. */
class Samples {
    /** By serde, pairs of a value as text and its bytes. */
    static Map<String, Object> numbersAndText() {
        return Map.of(
            "short", pairs(Serdes.Short(), List.of((short) 0, (short) -1, (short) 258, Short.MIN_VALUE, Short.MAX_VALUE)),
            "int", pairs(Serdes.Integer(), List.of(0, -1, 16909060, Integer.MIN_VALUE, Integer.MAX_VALUE)),
            "long", pairs(Serdes.Long(), List.of(0L, -1L, 72623859790382856L, Long.MIN_VALUE, Long.MAX_VALUE)),
            "float", pairs(Serdes.Float(), List.of(
                0f, -0f, 0.1f, -2.5f, Float.MIN_VALUE, Float.MAX_VALUE, Float.NEGATIVE_INFINITY, Float.NaN)),
            "double", pairs(Serdes.Double(), List.of(
                0d, -0d, 0.1, -2.5, Double.MIN_VALUE, Double.MAX_VALUE, Double.POSITIVE_INFINITY, Double.NaN)),
            "string", pairs(Serdes.String(), List.of("", "plain", "a\0b", "Gr\u00fc\u00dfe \u20ac", "\ud83d\ude80")));
    }

    /** Rows of a key, a start, and the bytes for a time window and for a session, both 10 ms long. */
    static List<Object> windowedKeys() {
        var times = new TimeWindowedSerializer<>(new StringSerializer());
        var sessions = new SessionWindowedSerializer<>(new StringSerializer());
        var rows = new ArrayList<Object>();
        for (var key : List.of("", "k", "Gr\u00fc\u00dfe")) {
            for (long start : List.of(0L, 250L, 1_700_000_000_000L)) {
                rows.add(List.of(key, start,
                    hex(times.serialize("t", new Windowed<>(key, new TimeWindow(start, start + 10)))),
                    hex(sessions.serialize("t", new Windowed<>(key, new SessionWindow(start, start + 10))))));
            }
        }
        return rows;
    }

    /** By partition count, the partition of each key. */
    static Map<Integer, Object> partitions(List<byte[]> keys) {
        var byCount = new TreeMap<Integer, Object>();
        for (int count : List.of(2, 7, 12)) {
            byCount.put(count, keys.stream().map(key -> BuiltInPartitioner.partitionForKey(key, count)).toList());
        }
        return byCount;
    }

    private static <T> List<List<String>> pairs(Serde<T> serde, List<T> values) {
        return values.stream()
            .map(value -> List.of(exactly(value), hex(serde.serializer().serialize("t", value))))
            .toList();
    }

    private static String exactly(Object value) {
        return value instanceof Float number ? Double.toString(number.doubleValue()) : value.toString();
    }

    private static String hex(byte[] data) {
        return HexFormat.of().formatHex(data);
    }
}
