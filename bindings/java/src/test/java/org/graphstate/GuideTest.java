package org.graphstate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Each program in docs/java.md prints the text that follows it. */
class GuideTest {
    private static final Pattern PROGRAM =
            Pattern.compile("```java\n([^`]*public class (\\w+)[^`]*)```\\s*```text\n([^`]*)```");

    @TempDir
    Path folder;

    @Test
    void programsPrintWhatTheGuideSays() throws Exception {
        String guide = Files.readString(Path.of(ClassLoader.getSystemResource("java.md").toURI())).replace("\r", "");
        int programs = 0;
        for (Matcher program = PROGRAM.matcher(guide); program.find(); programs++) {
            Path source = Files.writeString(folder.resolve(program.group(2) + ".java"), program.group(1));
            assertEquals(0, ToolProvider.getSystemJavaCompiler()
                    .run(null, null, null, "-Xlint:all", "-Werror", "-proc:none", source.toString()));
            assertEquals(program.group(3), output(program.group(2)));
        }
        assertTrue(programs > 0);
        assertEquals(guide.split("```java").length - 1, programs);
    }

    private String output(String name) throws Exception {
        PrintStream standard = System.out;
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        try (URLClassLoader loader = new URLClassLoader(new URL[] {folder.toUri().toURL()})) {
            loader.loadClass(name).getMethod("main", String[].class).invoke(null, (Object) new String[0]);
        } finally {
            System.setOut(standard);
        }
        return printed.toString(StandardCharsets.UTF_8).replace("\r", "");
    }
}
