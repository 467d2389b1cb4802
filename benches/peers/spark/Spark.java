package peers;

import org.apache.spark.SparkConf;

/** The settings that both of Spark's interfaces run with. */
final class Spark {
    static SparkConf settings() {
        int cores = Runtime.getRuntime().availableProcessors();
        return new SparkConf()
                .setAppName("peer")
                .setMaster("local[" + cores + "]")
                .set("spark.driver.host", "127.0.0.1")
                .set("spark.driver.bindAddress", "127.0.0.1")
                .set("spark.ui.enabled", "false")
                .set("spark.local.dir", "scratch")
                .set("spark.serializer", "org.apache.spark.serializer.KryoSerializer")
                // Nothing crosses a network.
                .set("spark.shuffle.compress", "false")
                .set("spark.broadcast.compress", "false")
                .set("spark.locality.wait", "0")
                .set("spark.sql.shuffle.partitions", "" + cores)
                .set("spark.sql.session.timeZone", "UTC")
                // The default starts a process for each rename on a local disk.
                .set(
                        "spark.sql.streaming.checkpointFileManagerClass",
                        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager");
    }
}
