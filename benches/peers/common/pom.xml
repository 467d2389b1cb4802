<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent><groupId>peers</groupId><artifactId>peers</artifactId><version>1</version></parent>
  <artifactId>common</artifactId>

  <dependencies>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId><artifactId>jackson-core</artifactId>
      <version>2.21.7</version>
      <!-- Each engine brings its own. -->
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
