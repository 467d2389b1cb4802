package peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;

/** The fields that a job needs of an ad or a bid. A streaming parser skips the others. */
public record Event(long id, long amount, long time, boolean isView) {
    private static final JsonFactory JSON = new JsonFactory();

    public static Event parse(byte[] record) {
        long id = 0, amount = 0, time = 0;
        boolean isView = false;
        try (JsonParser parser = JSON.createParser(record)) {
            parser.nextToken();
            for (String field; (field = parser.nextFieldName()) != null; ) {
                switch (field) {
                    case "ad_id", "auction" -> id = parser.nextLongValue(0);
                    case "cost", "price" -> amount = parser.nextLongValue(0);
                    case "ts" -> time = parser.nextLongValue(0);
                    case "event_type" -> isView = "view".equals(parser.nextTextValue());
                    default -> {
                        parser.nextToken();
                        parser.skipChildren();
                    }
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return new Event(id, amount, time, isView);
    }

    /** The campaign of each ad. */
    public static HashMap<Long, Long> campaigns() throws IOException {
        var campaigns = new HashMap<Long, Long>();
        Files.readAllLines(Path.of("campaigns.csv")).stream()
                .skip(1)
                .map(line -> line.split(","))
                .forEach(row -> campaigns.put(Long.valueOf(row[0]), Long.valueOf(row[1])));
        return campaigns;
    }
}
