import java.lang.reflect.*;
import java.time.Duration;
import java.util.*;
import java.util.function.Consumer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.*;
import org.apache.kafka.streams.state.internals.AbstractRocksDBSegmentedBytesStore;
import org.apache.kafka.streams.state.internals.WrappedStateStore;

/**
 * Each method makes Kafka follow one row of docs/streams-differences.md, so that the comparison
 * itself can be exact. A topology is run again without each, to learn whether it needs it.
 */
class Allowances {
    final Set<String> used = new TreeSet<>();
    private final String withheld;
    // What is done to Kafka's processors, by the name of their class.
    private final Map<String, Consumer<Object>> once = new HashMap<>();
    private final Map<String, Consumer<Object>> eachTime = new HashMap<>();
    private int extraRetention;

    Allowances(String withheld) {
        this.withheld = withheld;
    }

    <K> KTable<K, String> noOldValueAtFirst(KTable<K, String> aggregate) {
        return grants("First old value") ? withOldValuesAsSent(aggregate) : aggregate;
    }

    <K> KTable<K, String> lastEmittedAsOldValue(KTable<K, String> suppressed) {
        return grants("Old value after suppress") ? withOldValuesAsSent(suppressed) : suppressed;
    }

    <S extends StateStore> Materialized<String, String, S> storeOfFinalResults() {
        var store = Materialized.<String, String, S>with(null, null);
        return grants("Final results after a jump") ? store.withRetention(Duration.ofHours(1)) : store;
    }

    void releaseOneMillisecondLater() {
        if (grants("Suppress in sessions and sliding windows")) {
            var field = "suppressDurationMillis";
            once.put("KTableSuppressProcessor", processor -> set(processor, field, (long) get(processor, field) + 1));
        }
    }

    void alwaysLookForUnmatched() {
        if (grants("Unmatched join records")) {
            eachTime.put("KStreamKStreamJoinLeftProcessor",
                processor -> set(get(processor, "sharedTimeTracker"), "minTime", Long.MIN_VALUE));
        }
    }

    /** The long retention of `storeOfFinalResults` would let an emitted session be merged again. */
    void keepFinalSessionsClosed() {
        if (grants("Final sessions and long retention")) {
            once.put("KStreamSessionWindowAggregateProcessor", processor -> {
                var store = get(processor, "store");
                InvocationHandler onlyOpen = (proxy, method, arguments) -> {
                    if (method.getName().equals("findSessions") && arguments.length == 3) {
                        arguments[1] = Math.max((long) arguments[1], (long) get(processor, "lastEmitWindowCloseTime"));
                    }
                    return method.invoke(store, arguments);
                };
                Class<?>[] types = {SessionStore.class};
                set(processor, "store", Proxy.newProxyInstance(getClass().getClassLoader(), types, onlyOpen));
            });
        }
    }

    void retainLonger(int milliseconds) {
        if (grants("Retention at a window's edge")) {
            extraRetention = milliseconds;
        }
    }

    void atStart(TopologyTestDriver driver) {
        adjust(driver, once);
        for (var store : driver.getAllStateStores().values()) {
            while (store instanceof WrappedStateStore<?, ?, ?> wrapper) {
                store = wrapper.wrapped();
            }
            if (store instanceof AbstractRocksDBSegmentedBytesStore<?>) {
                set(store, "retentionPeriod", (long) get(store, "retentionPeriod") + extraRetention);
            }
        }
    }

    void beforeEachInput(TopologyTestDriver driver) {
        adjust(driver, eachTime);
    }

    private static void adjust(TopologyTestDriver driver, Map<String, Consumer<Object>> adjustments) {
        for (var node : (List<?>) get(get(driver, "processorTopology"), "processorNodes")) {
            var processor = get(node, "processor");
            if (processor != null) {
                adjustments.getOrDefault(processor.getClass().getSimpleName(), other -> {}).accept(processor);
            }
        }
    }

    private boolean grants(String row) {
        used.add(row);
        return !row.equals(withheld);
    }

    /** A table with a store takes its old values from there. */
    private static <K> KTable<K, String> withOldValuesAsSent(KTable<K, String> table) {
        return table.mapValues(value -> value, Materialized.<K, String, KeyValueStore<Bytes, byte[]>>as("as-sent"));
    }

    private static Object get(Object owner, String name) {
        try {
            return field(owner.getClass(), name).get(owner);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException(error);
        }
    }

    private static void set(Object owner, String name, Object value) {
        try {
            field(owner.getClass(), name).set(owner, value);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException(error);
        }
    }

    private static Field field(Class<?> type, String name) {
        try {
            var field = type.getDeclaredField(name);
            field.setAccessible(true);
            return field;
        } catch (NoSuchFieldException error) {
            return field(Objects.requireNonNull(type.getSuperclass(), "no field " + name), name);
        }
    }
}
