<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>org.graphstate</groupId>
  <artifactId>graphstate</artifactId>
  <version>0.1.0</version>
  <description>libgraphstate for Java, with the native library of the platform that built it.</description>

  <properties>
    <graphstate.root>${project.basedir}/../..</graphstate.root>
    <!-- The absolute path of the folder that holds the built native library. -->
    <graphstate.library>${graphstate.root}/target/release</graphstate.library>
    <generated>${project.build.directory}/generated-sources/javacpp</generated>
    <javacpp.version>1.5.12</javacpp.version>
    <maven.compiler.release>11</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>javacpp</artifactId>
      <version>${javacpp.version}</version>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.14.4</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <testResources>
      <testResource>
        <directory>${graphstate.root}/examples_c/models</directory>
        <targetPath>models</targetPath>
      </testResource>
      <testResource>
        <directory>${graphstate.root}/tests/data/formats</directory>
        <targetPath>formats</targetPath>
      </testResource>
      <testResource>
        <directory>${graphstate.root}/docs</directory>
        <includes><include>java.md</include></includes>
      </testResource>
    </testResources>

    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.0</version>
        <configuration>
          <proc>none</proc>
          <compilerArgs><arg>-Xlint:all</arg></compilerArgs>
        </configuration>
        <executions>
          <!-- The parser reads its settings from a compiled class. -->
          <execution>
            <id>preset</id>
            <phase>generate-sources</phase>
            <goals><goal>compile</goal></goals>
            <configuration>
              <includes><include>org/graphstate/presets/*.java</include></includes>
            </configuration>
          </execution>
          <!-- What JavaCPP writes uses raw types, so it is compiled apart, without warnings. -->
          <execution>
            <id>generated</id>
            <phase>process-resources</phase>
            <goals><goal>compile</goal></goals>
            <configuration>
              <compileSourceRoots><root>${generated}</root></compileSourceRoots>
              <compilerArgs combine.self="override"><arg>-Xlint:none</arg></compilerArgs>
              <failOnWarning>false</failOnWarning>
            </configuration>
          </execution>
          <execution>
            <id>default-compile</id>
            <configuration>
              <compileSourceRoots><root>${project.build.sourceDirectory}</root></compileSourceRoots>
              <excludes><exclude>org/graphstate/presets/*.java</exclude></excludes>
            </configuration>
          </execution>
        </executions>
      </plugin>

      <plugin>
        <groupId>org.bytedeco</groupId>
        <artifactId>javacpp</artifactId>
        <version>${javacpp.version}</version>
        <configuration>
          <classPath>${project.build.outputDirectory}</classPath>
          <includePath>${graphstate.root}/include</includePath>
          <linkPath>${graphstate.library}</linkPath>
        </configuration>
        <executions>
          <execution>
            <id>parse-header</id>
            <phase>process-sources</phase>
            <goals><goal>parse</goal></goals>
            <configuration>
              <classOrPackageName>org.graphstate.presets.Header</classOrPackageName>
              <outputDirectory>${generated}</outputDirectory>
            </configuration>
          </execution>
          <execution>
            <id>compile-jni</id>
            <phase>process-classes</phase>
            <goals><goal>build</goal></goals>
            <configuration>
              <classOrPackageName>org.graphstate.c.*</classOrPackageName>
              <copyLibs>true</copyLibs>
              <!-- The JNI code only forwards calls, so more optimisation would only cost build time. -->
              <compilerOptions><option>-O1</option></compilerOptions>
            </configuration>
          </execution>
        </executions>
      </plugin>

      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.3</version>
        <configuration>
          <!-- A fixed heap keeps resident memory steady. The quick compiler hides no allocation by escape analysis, and
               an ASCII default shows any text that does not cross as UTF-8. -->
          <argLine>-Xms64m -Xmx64m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dfile.encoding=US-ASCII</argLine>
          <systemPropertyVariables>
            <org.bytedeco.javacpp.cachedir>${project.build.directory}/javacpp</org.bytedeco.javacpp.cachedir>
          </systemPropertyVariables>
        </configuration>
      </plugin>

      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>

      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
        <configuration>
          <archive>
            <manifestEntries><Automatic-Module-Name>org.graphstate</Automatic-Module-Name></manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
