// Kafka Streams with compact binary state and a cached RocksDB store.

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.*;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

public class KafkaStreamsPeer {
  public static class Usage {
    public Boolean input_includes_cache;
    public Long input_tokens, output_tokens, cache_read_input_tokens, cache_write_input_tokens, reasoning_output_tokens;
  }
  public static class Call {
    public String id, provider, model, finish_reason, context_window_source;
    public long context_limit_tokens;
    public Usage usage;
  }
  public static class Outcome { public String status; public Long observation_count; }
  public static class Event {
    public String kind, runtime_job_id, session_id, turn_id;
    public long generation;
    public Call observation;
    public Outcome outcome;
  }

  /** In the form of RATES in workload.py. */
  static final Map<String, long[]> RATES = new HashMap<>();

  static class Turn {
    List<String> ids = new ArrayList<>();
    long[] sums = new long[5];
    String provider = "", model = "", finishReason = "";
    long limit, tokens, startedAt, cost;

    static Turn read(byte[] bytes) throws IOException {
      Turn turn = new Turn();
      if (bytes == null) return turn;
      var in = new DataInputStream(new ByteArrayInputStream(bytes));
      for (int n = in.readInt(); n > 0; n--) turn.ids.add(in.readUTF());
      for (int i = 0; i < 5; i++) turn.sums[i] = in.readLong();
      turn.provider = in.readUTF(); turn.cost = in.readLong(); turn.model = in.readUTF(); turn.finishReason = in.readUTF();
      turn.limit = in.readLong(); turn.tokens = in.readLong(); turn.startedAt = in.readLong();
      return turn;
    }

    byte[] write() throws IOException {
      var bytes = new ByteArrayOutputStream(512);
      var out = new DataOutputStream(bytes);
      out.writeInt(ids.size());
      for (String id : ids) out.writeUTF(id);
      for (long sum : sums) out.writeLong(sum);
      out.writeUTF(provider); out.writeLong(cost);
      out.writeUTF(model); out.writeUTF(finishReason); out.writeLong(limit); out.writeLong(tokens); out.writeLong(startedAt);
      return bytes.toByteArray();
    }

    void add(Call call) {
      Usage u = call.usage;
      Long[] counts = {u.input_tokens, u.output_tokens, u.cache_read_input_tokens, u.cache_write_input_tokens, u.reasoning_output_tokens};
      for (int i = 0; i < 5; i++) sums[i] = sums[i] < 0 || counts[i] == null ? -1 : sums[i] + counts[i];
      long[] rates = RATES.get(call.provider + "/" + call.model);
      int tier = u.input_tokens > rates[4] ? 5 : 0;
      long read = u.cache_read_input_tokens, written = u.cache_write_input_tokens;
      cost += (u.input_tokens - read - written) * rates[tier] + u.output_tokens * rates[tier + 1]
          + read * rates[tier + 2] + written * rates[tier + 3];
      ids.add(call.id);
      provider = call.provider;
      model = call.model; finishReason = call.finish_reason; limit = call.context_limit_tokens; tokens = u.input_tokens;
    }
  }

  static class Account extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    static final byte[] CLOSED = {1};
    final ObjectReader events = new ObjectMapper().registerModule(new BlackbirdModule())
        .readerFor(Event.class).without(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    final Schema schema, usageSchema, totalsSchema, statusSchema;
    final GenericData.EnumSymbol perCallSum;
    final BinaryMessageEncoder<GenericRecord> writer;
    KeyValueStore<byte[], byte[]> turns;

    Account(Schema schema) {
      this.schema = schema;
      usageSchema = schema.getField("usage").schema();
      totalsSchema = schema.getField("observed_by_model").schema().getElementType();
      statusSchema = schema.getField("status").schema();
      perCallSum = new GenericData.EnumSymbol(schema.getField("accounting").schema(), "per_call_sum");
      writer = new BinaryMessageEncoder<>(GenericData.get(), schema);
    }

    @Override public void init(ProcessorContext<byte[], byte[]> context) { super.init(context); turns = context.getStateStore("turns"); }

    @Override public void process(Record<byte[], byte[]> record) {
      try {
        Event event = events.readValue(record.value());
        byte[] stored = turns.get(record.key());
        if (stored != null && stored.length == 1) return;
        Turn turn = Turn.read(stored);
        if (stored == null) turn.startedAt = record.timestamp();
        if (event.outcome != null) {
          turns.put(record.key(), CLOSED);
          context().forward(record.withValue(summary(turn, event, record.timestamp())));
        } else if (!turn.ids.contains(event.observation.id)) {
          turn.add(event.observation);
          turns.put(record.key(), turn.write());
        }
      } catch (IOException e) { throw new UncheckedIOException(e); }
    }

    byte[] summary(Turn turn, Event event, long endedAt) throws IOException {
      var usage = record(usageSchema, true);
      for (int i = 0; i < 5; i++) usage.put(i + 1, turn.sums[i] < 0 ? null : turn.sums[i]);
      long calls = turn.ids.size();
      var byModel = List.of(record(totalsSchema, turn.model, null, calls, usage, null, turn.provider, turn.model, turn.cost));
      var status = new GenericData.EnumSymbol(statusSchema, event.outcome.status);
      var summary = record(schema, 1, event.runtime_job_id + "/turn-usage", event.runtime_job_id, event.session_id,
          event.turn_id, event.generation, null, null, Map.of(), perCallSum, null, calls, usage, calls, byModel,
          turn.model, turn.finishReason, turn.limit, 100.0 * turn.tokens / turn.limit, null, null, status, null, 0L,
          turn.startedAt, endedAt, context().currentSystemTimeMs(), turn.cost, turn.cost, null, "bench",
          List.of(), false);
      var out = new ByteArrayOutputStream(384);
      writer.encode(summary, out);
      return out.toByteArray();
    }

    static GenericRecord record(Schema schema, Object... fields) {
      var record = new GenericData.Record(schema);
      for (int i = 0; i < fields.length; i++) record.put(i, fields[i]);
      return record;
    }
  }

  /** Each argument is a setting, as name=value. */
  public static void main(String[] args) throws IOException {
    var env = System.getenv();
    Schema schema = new Schema.Parser().parse(new File(env.get("SCHEMA")));
    RATES.putAll(new ObjectMapper().readValue(env.get("RATES"), new TypeReference<Map<String, long[]>>() {}));
    var bytes = Serdes.ByteArray();
    Topology topology = new Topology()
        .addSource("in", bytes.deserializer(), bytes.deserializer(), env.get("INPUT"))
        .addProcessor("account", () -> new Account(schema), "in")
        .addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("turns"), bytes, bytes).withCachingEnabled(), "account")
        .addSink("out", env.get("OUTPUT"), bytes.serializer(), bytes.serializer(), "account");
    var config = new Properties();
    config.putAll(Map.of(
        "application.id", env.get("APP"), "bootstrap.servers", env.get("BROKERS"), "state.dir", env.get("DATA"),
        "processing.guarantee", "exactly_once_v2"));
    config.load(new StringReader(String.join("\n", args)));
    var streams = new KafkaStreams(topology, config);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
