package peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.annotation.FunctionHint;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.functions.TableFunction;

/** Runs `job.sql` on a cluster inside this JVM. */
public final class Flink {
    private static final Pattern SET = Pattern.compile("SET '(.*)' = '(.*)'");

    public static void main(String[] arguments) throws Exception {
        var settings = new Configuration();
        var statements = new ArrayList<String>();
        for (String statement : Files.readString(Path.of("job.sql")).replaceAll("(?m)^ *--.*", "").split(";")) {
            Matcher setting = SET.matcher(statement.strip());
            if (setting.matches()) settings.setString(setting.group(1), setting.group(2));
            else if (!statement.isBlank()) statements.add(statement);
        }
        TableEnvironment tables = TableEnvironment.create(settings);
        tables.createTemporarySystemFunction("campaign_of", CampaignOf.class);
        tables.createTemporarySystemFunction("words_of", WordsOf.class);
        TableResult last = null;
        for (String statement : statements) last = tables.executeSql(statement);
        last.await();
    }

    /** The cheapest lookup: files have no lookup join, and a regular join would lose event time. */
    public static final class CampaignOf extends ScalarFunction {
        private transient Map<Long, Long> campaigns;

        @Override
        public void open(FunctionContext context) throws IOException {
            campaigns = Event.campaigns();
        }

        public Long eval(Long ad) {
            return campaigns.get(ad);
        }
    }

    /** Splits a line without decoding it, which `UNNEST(SPLIT(…))` would. */
    @FunctionHint(output = @DataTypeHint(value = "STRING", bridgedTo = StringData.class))
    public static final class WordsOf extends TableFunction<StringData> {
        public void eval(byte[] line) {
            for (int start = 0, end = 0; end <= line.length; end++) {
                if (end == line.length || line[end] == ' ') {
                    collect(StringData.fromBytes(line, start, end - start));
                    start = end + 1;
                }
            }
        }
    }
}
