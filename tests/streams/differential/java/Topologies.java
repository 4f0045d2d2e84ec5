import static java.time.Duration.ofMillis;
import static org.apache.kafka.streams.kstream.Suppressed.BufferConfig.maxRecords;
import static org.apache.kafka.streams.kstream.Suppressed.BufferConfig.unbounded;

import java.util.*;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/** The twins of those in topologies.py, by the same names. */
record Topologies(StreamsBuilder builder, Allowances allow) {
    static final Map<String, Function<Topologies, KStream<?, ?>>> ALL = new TreeMap<>();

    static {
        aggregates();
        for (var kind : List.of("tumbling", "hopping", "sliding", "session")) {
            windowed(kind);
        }
        tables();
        suppression();
        streamJoins();
        lookupJoins();
        tableJoins();
        versionedTables();
        ALL.put("stateless", t -> t.stream("a").filterNot((k, v) -> "b".equals(v))
            .flatMapValues(Topologies::twice).selectKey((k, v) -> group(v))
            .merge(t.stream("b").map((k, v) -> KeyValue.pair(v, k))));
        ALL.put("repartition", t -> t.rekeyed("a").repartition());
        ALL.put("repartition-left-joined", t -> t.rekeyed("a").repartition().mapValues(v -> v).leftJoin(t.table("b"), Topologies::pair));
        ALL.put("repartition-twice", t -> t.stream("a").repartition().selectKey((k, v) -> group(v)).leftJoin(t.table("b"), Topologies::pair));
        table("session-final-retained", t -> t.finalResults("session", 5));
        table("session-retained", t -> retainedSessions(t.grouped("a")));
        ALL.put("punctuation", t -> t.stream("a").process(Batches::new));
    }

    static void table(String name, Function<Topologies, KTable<?, ?>> build) {
        ALL.put(name, t -> build.apply(t).toStream());
    }

    static void aggregates() {
        table("count", t -> t.grouped("a").count());
        table("reduce", t -> t.grouped("a").reduce(Topologies::append));
        table("aggregate", t -> t.appended("a"));
        table("aggregate-deleting", t -> t.grouped("a").aggregate(() -> "^", Topologies::addOrDelete));
        table("aggregate-rekeyed", t -> t.rekeyed("a").groupByKey().aggregate(() -> "^", Topologies::add));
        table("cogroup", t -> t.cogrouped().aggregate(() -> "^"));
        table("cogroup-rekeyed", t -> t.rekeyed("a").groupByKey().<String>cogroup(Topologies::add)
            .cogroup(t.grouped("b"), Topologies::subtract).aggregate(() -> "^"));
        table("cached-aggregate", t -> t.bursts().aggregate(() -> "^", Topologies::addOrDelete));
    }

    static void windowed(String kind) {
        Aggregator<String, String, String> add = Topologies::add;
        table(kind + "-count", t -> kind.equals("session")
            ? t.grouped("a").windowedBy(t.sessions(5)).count() : t.timed(t.grouped("a"), kind, 5).count());
        table(kind + "-reduce", t -> kind.equals("session")
            ? t.grouped("a").windowedBy(t.sessions(5)).reduce(Topologies::append)
            : t.timed(t.grouped("a"), kind, 5).reduce(Topologies::append));
        table(kind + "-aggregate", t -> t.inWindows(t.grouped("a"), kind, 25, add));
        table(kind + "-deleting", t -> t.inWindows(t.grouped("a"), kind, 5, Topologies::addOrDelete));
        table(kind + "-rekeyed-no-grace", t -> t.inWindows(t.rekeyed("a").groupByKey(), kind, 0, add));
        table(kind + "-cogroup", t -> switch (kind) {
            case "session" -> t.cogrouped().windowedBy(t.sessions(5)).aggregate(() -> "^", Topologies::merge);
            case "sliding" -> t.cogrouped().windowedBy(t.sliding(5)).aggregate(() -> "^");
            default -> t.cogrouped().windowedBy(fixed(kind, 5)).aggregate(() -> "^");
        });
        table(kind + "-final", t -> t.finalResults(kind, 5));
        table(kind + "-final-no-grace", t -> t.finalResults(kind, 0));
        table(kind + "-suppressed", t -> {
            if (kind.equals("session") || kind.equals("sliding")) {
                t.allow.releaseOneMillisecondLater();
            }
            return t.inWindows(t.grouped("a"), kind, 5, add).suppress(Suppressed.untilWindowCloses(unbounded()));
        });
        table("cached-" + kind, t -> kind.equals("session") ? retainedSessions(t.bursts()) : t.inWindows(t.bursts(), kind, 5, add));
    }

    static void tables() {
        table("table", t -> t.table("a"));
        table("table-filter", t -> t.table("a").filter(Topologies::keep));
        table("table-filter-stored", t -> t.table("a").filter(Topologies::keep, Materialized.as("kept")));
        table("table-stored-filter-not", t -> t.stored("a").filterNot(Topologies::keep));
        table("table-map", t -> t.table("a").mapValues(Topologies::group));
        table("table-map-stored", t -> t.table("a").mapValues(Topologies::group, Materialized.as("mapped"))
            .filter((k, v) -> !v.equals("A")));
        table("to-table-rekeyed", t -> regrouped(t.rekeyed("a").toTable()));
        table("regroup-count", t -> byGroup(t.table("a")).count());
        table("regroup-reduce", t -> byGroup(t.table("a")).reduce(Topologies::append, (all, v) -> subtract("", v, all)));
        table("regroup-aggregate", t -> regrouped(t.table("a")));
        table("regroup-deleting", t -> byGroup(t.table("a"))
            .aggregate(() -> "^", Topologies::add, (k, v, all) -> keep(k, v) ? subtract(k, v, all) : null));
        table("regroup-filtered", t -> regrouped(t.table("a").filter(Topologies::keep).mapValues(v -> v + v)));
        table("regroup-of-aggregate", t -> regrouped(t.allow.noOldValueAtFirst(t.appended("a"))));
        table("filter-of-aggregate", t -> t.allow.noOldValueAtFirst(t.appended("a")).filter((k, v) -> v.length() % 2 == 1));
    }

    static void suppression() {
        table("suppress-time-limit", t -> t.delayed("a"));
        table("suppress-no-wait", t -> t.table("a").suppress(Suppressed.untilTimeLimit(ofMillis(0), unbounded())));
        table("suppress-bounded", t -> t.appended("a").suppress(Suppressed.untilTimeLimit(ofMillis(20), maxRecords(2))));
        table("suppress-windows-time-limit", t -> t.inWindows(t.grouped("a"), "session", 5, Topologies::add)
            .suppress(Suppressed.untilTimeLimit(ofMillis(8), unbounded())));
        table("suppress-regrouped", t -> regrouped(t.allow.lastEmittedAsOldValue(t.delayed("a"))));
        ALL.put("suppress-looked-up", t -> t.stream("a").leftJoin(t.delayed("b"), Topologies::pair));
        table("suppress-joined", t -> t.table("a").join(t.delayed("b"), Topologies::pair));
    }

    static void streamJoins() {
        var even = JoinWindows.ofTimeDifferenceAndGrace(ofMillis(10), ofMillis(5));
        var strict = JoinWindows.ofTimeDifferenceWithNoGrace(ofMillis(0));
        for (var how : List.of("inner", "left", "outer")) {
            Map.of("even", even, "back", even.after(ofMillis(2)), "ahead", strict.after(ofMillis(7))).forEach(
                (shape, window) -> ALL.put("streams-" + how + "-" + shape, t -> t.joined(how, t.stream("a"), t.stream("b"), window)));
            ALL.put("streams-" + how + "-rekeyed", t -> t.joined(how, t.rekeyed("a"), t.rekeyed("b"), even));
        }
        ALL.put("streams-self", t -> {
            var stream = t.stream("a");
            return t.joined("inner", stream, stream, even);
        });
    }

    static void lookupJoins() {
        ALL.put("lookup-inner", t -> t.stream("a").join(t.table("b"), Topologies::pair));
        ALL.put("lookup-left", t -> t.stream("a").leftJoin(t.table("b"), Topologies::pair));
        ALL.put("lookup-inner-rekeyed", t -> t.rekeyed("a").join(t.appended("b"), Topologies::pair));
        ALL.put("lookup-left-rekeyed", t -> t.rekeyed("a")
            .leftJoin(t.table("b").filter(Topologies::keep).mapValues(v -> v + v), Topologies::pair));
        ALL.put("lookup-in-join", t -> t.stream("a").leftJoin(t.table("b").outerJoin(t.table("c"), Topologies::pair), Topologies::pair));
        ALL.put("global-inner", t -> t.stream("a").join(t.builder.<String, String>globalTable("b"), (k, v) -> group(v), Topologies::pair));
        ALL.put("global-left", t -> t.stream("a").leftJoin(t.builder.<String, String>globalTable("b"), (k, v) -> group(v), Topologies::pair));
    }

    static void tableJoins() {
        for (var how : List.of("inner", "left", "outer")) {
            table("tables-" + how, t -> joined(how, t.table("a"), t.table("b")));
            table("tables-" + how + "-regrouped", t -> regrouped(joined(how, t.table("a"), t.table("b"))));
            table("tables-" + how + "-of-three", t -> joined(how,
                joined(how, t.table("a").filter(Topologies::keep), t.table("b")), t.table("c").mapValues(v -> v + v)));
        }
        table("tables-stored", t -> t.table("a").join(t.table("b"), Topologies::pair, Materialized.as("joined")).filter(Topologies::keep));
        table("tables-windowed", t -> t.inWindows(t.grouped("a"), "tumbling", 5, Topologies::add)
            .outerJoin(t.inWindows(t.grouped("b"), "tumbling", 5, Topologies::add), Topologies::pair));
        Function<String, String> foreignKey = Topologies::group;
        table("foreign-key-inner", t -> t.table("a").join(t.table("b"), foreignKey, Topologies::pair));
        table("foreign-key-left", t -> t.table("a").leftJoin(t.table("b"), foreignKey, Topologies::pair));
        table("foreign-key-filtered", t -> t.table("a").filter(Topologies::keep)
            .leftJoin(t.table("b").filter(Topologies::keep), foreignKey, Topologies::pair));
        ALL.put("foreign-key-looked-up", t -> t.stream("a")
            .leftJoin(t.table("b").join(t.table("c"), foreignKey, Topologies::pair, Materialized.as("joined")), Topologies::pair));
    }

    static void versionedTables() {
        table("versioned", t -> t.versioned("a", 12));
        table("versioned-filter", t -> t.versioned("a", 12).filter(Topologies::keep));
        table("versioned-regrouped", t -> regrouped(t.versioned("a", 12).filter(Topologies::keep).mapValues(v -> v + v)));
        ALL.put("versioned-lookup-inner", t -> t.stream("a").join(t.versioned("b", 12), Topologies::pair));
        ALL.put("versioned-lookup-left", t -> t.stream("a").leftJoin(t.versioned("b", 12), Topologies::pair));
        ALL.put("versioned-lookup-computed", t -> t.stream("a")
            .leftJoin(t.versioned("b", 30).filter(Topologies::keep).mapValues(v -> v + v), Topologies::pair));
        ALL.put("versioned-lookup-rekeyed", t -> t.rekeyed("a").leftJoin(t.rekeyed("b").toTable(history("b", 5)), Topologies::pair));
        ALL.put("versioned-lookup-in-join", t -> t.stream("a")
            .leftJoin(t.versioned("b", 12).outerJoin(t.versioned("c", 12), Topologies::pair), Topologies::pair));
        ALL.put("versioned-grace-inner", t -> t.stream("a").join(t.versioned("b", 60_000), Topologies::pair, grace(7)));
        for (int grace : List.of(0, 7)) {
            ALL.put("versioned-grace-left-" + grace, t -> t.stream("a").filter((k, v) -> k != null)
                .leftJoin(t.versioned("b", 60_000), Topologies::pair, grace(grace)));
        }
        for (var how : List.of("inner", "left", "outer")) {
            table("versioned-tables-" + how, t -> joined(how, t.versioned("a", 12), t.versioned("b", 30)));
        }
        table("versioned-tables-mixed", t -> joined("outer", t.table("a"), t.versioned("b", 12).filter(Topologies::keep)));
        Function<String, String> foreignKey = Topologies::group;
        table("versioned-foreign-key-inner", t -> t.versioned("a", 12).join(t.versioned("b", 30), foreignKey, Topologies::pair));
        table("versioned-foreign-key-left", t -> t.versioned("a", 12).leftJoin(t.versioned("b", 30), foreignKey, Topologies::pair));
    }

    static Materialized<String, String, KeyValueStore<Bytes, byte[]>> history(String name, int history) {
        return Materialized.as(Stores.persistentVersionedKeyValueStore(name + "-versions", ofMillis(history)));
    }

    static Joined<String, String, String> grace(int grace) {
        return Joined.with(Serdes.String(), Serdes.String(), Serdes.String(), "waiting", ofMillis(grace));
    }

    KTable<String, String> versioned(String topic, int history) { return builder.table(topic, history(topic, history)); }
    KStream<String, String> stream(String topic) { return builder.stream(topic); }
    KStream<String, String> rekeyed(String topic) { return stream(topic).selectKey((k, v) -> group(v == null ? k : v)); }
    KTable<String, String> table(String topic) { return builder.table(topic); }
    KTable<String, String> stored(String topic) { return builder.table(topic, Materialized.as("rows")); }
    KGroupedStream<String, String> grouped(String topic) { return stream(topic).groupByKey(Grouped.with(Serdes.String(), null)); }
    KGroupedStream<String, String> bursts() { return stream("a").flatMapValues(Topologies::twice).groupByKey(); }
    KTable<String, String> appended(String topic) { return grouped(topic).aggregate(() -> "^", Topologies::add); }

    KTable<String, String> delayed(String topic) {
        return table(topic).suppress(Suppressed.untilTimeLimit(ofMillis(10), unbounded()));
    }

    CogroupedKStream<String, String> cogrouped() {
        return grouped("a").<String>cogroup(Topologies::add).cogroup(grouped("b"), Topologies::subtract);
    }

    KTable<?, String> finalResults(String kind, int grace) {
        var onClose = EmitStrategy.onWindowClose();
        if (kind.equals("session")) {
            allow.keepFinalSessionsClosed();
            return grouped("a").windowedBy(sessions(grace)).emitStrategy(onClose)
                .aggregate(() -> "^", Topologies::add, Topologies::merge, allow.storeOfFinalResults());
        }
        return timed(grouped("a"), kind, grace).emitStrategy(onClose)
            .aggregate(() -> "^", Topologies::add, allow.storeOfFinalResults());
    }

    KStream<String, String> joined(String how, KStream<String, String> left, KStream<String, String> right, JoinWindows window) {
        allow.retainLonger(1);
        if (how.equals("inner")) {
            return left.join(right, Topologies::pair, window);
        }
        allow.alwaysLookForUnmatched();
        return how.equals("left") ? left.leftJoin(right, Topologies::pair, window) : left.outerJoin(right, Topologies::pair, window);
    }

    static KTable<String, String> joined(String how, KTable<String, String> left, KTable<String, String> right) {
        return switch (how) {
            case "inner" -> left.join(right, Topologies::pair);
            case "left" -> left.leftJoin(right, Topologies::pair);
            default -> left.outerJoin(right, Topologies::pair);
        };
    }

    static KGroupedTable<String, String> byGroup(KTable<String, String> table) {
        return table.groupBy((k, v) -> KeyValue.pair(group(v), v));
    }

    static KTable<String, String> regrouped(KTable<String, String> table) {
        return byGroup(table).aggregate(() -> "^", Topologies::add, Topologies::subtract);
    }

    KTable<Windowed<String>, String> inWindows(
            KGroupedStream<String, String> grouped, String kind, int grace, Aggregator<String, String, String> add) {
        return kind.equals("session")
            ? grouped.windowedBy(sessions(grace)).aggregate(() -> "^", add, Topologies::merge)
            : timed(grouped, kind, grace).aggregate(() -> "^", add);
    }

    static KTable<?, String> retainedSessions(KGroupedStream<String, String> grouped) {
        var store = Materialized.<String, String, SessionStore<Bytes, byte[]>>with(null, null);
        return grouped.windowedBy(SessionWindows.ofInactivityGapAndGrace(ofMillis(5), ofMillis(5)))
            .aggregate(() -> "^", Topologies::add, Topologies::merge, store.withRetention(ofMillis(1000)));
    }

    TimeWindowedKStream<String, String> timed(KGroupedStream<String, String> grouped, String kind, int grace) {
        return kind.equals("sliding") ? grouped.windowedBy(sliding(grace)) : grouped.windowedBy(fixed(kind, grace));
    }

    static TimeWindows fixed(String kind, int grace) {
        return TimeWindows.ofSizeAndGrace(ofMillis(10), ofMillis(grace)).advanceBy(ofMillis(kind.equals("hopping") ? 4 : 10));
    }

    SlidingWindows sliding(int grace) {
        allow.retainLonger(2);
        return SlidingWindows.ofTimeDifferenceAndGrace(ofMillis(10), ofMillis(grace));
    }

    SessionWindows sessions(int grace) {
        allow.retainLonger(1);
        return SessionWindows.ofInactivityGapAndGrace(ofMillis(5), ofMillis(grace));
    }

    static String shown(String value) { return value == null ? "_" : value; }
    static String pair(String left, String right) { return shown(left) + shown(right); }
    static String add(String key, String value, String all) { return append(all, value); }
    static String addOrDelete(String key, String value, String all) { return shown(value).compareTo("w") > 0 ? null : append(all, value); }
    static String subtract(String key, String value, String all) { return append(all, shown(value).toUpperCase(Locale.ROOT)); }
    static String merge(String key, String first, String second) { return append(shown(first) + "|", second); }
    static boolean keep(String key, String value) { return value.charAt(0) % 3 != 0; }
    static List<String> twice(String value) { return Arrays.asList(value, "!"); }

    static String append(String all, String value) {
        var text = pair(all, value);
        return text.substring(Math.max(0, text.length() - 12));
    }

    static String group(String value) {
        int code = value == null ? 0 : value.chars().sum();
        return code % 7 == 0 ? null : "ABCD".substring(code % 4, code % 4 + 1);
    }

    static class Batches extends ContextualProcessor<String, String, String, String> {
        private String held = "";

        @Override
        public void init(ProcessorContext<String, String> context) {
            super.init(context);
            for (int interval : List.of(10, 7)) {
                // Their order at one instant is not specified, so each sends the same.
                context.schedule(ofMillis(interval), PunctuationType.STREAM_TIME,
                    now -> context.forward(new Record<>("tick", held, now)));
            }
        }

        @Override
        public void process(Record<String, String> record) {
            held = append(held, record.value());
        }
    }
}
