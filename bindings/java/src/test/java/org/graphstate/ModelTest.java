package org.graphstate;

import static org.graphstate.Fixtures.assertFails;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import org.graphstate.c.CApi;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ModelTest {
    private static final String[] MODULE_FILES = {
        "saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"
    };

    @TempDir
    Path folder;

    @Test
    void modelsLoadFromAJar() throws IOException {
        Path jar = folder.resolve("my models.jar");
        try (JarOutputStream out = new JarOutputStream(Files.newOutputStream(jar))) {
            for (String file : MODULE_FILES) {
                out.putNextEntry(new JarEntry("lookup/" + file));
                out.write(ClassLoader.getSystemResourceAsStream("formats/module/" + file).readAllBytes());
            }
            out.putNextEntry(new JarEntry("square.pbtxt"));
            out.write(Fixtures.SQUARE);
            out.putNextEntry(new JarEntry("empty/"));
        }
        try (URLClassLoader loader = new URLClassLoader(new URL[] {jar.toUri().toURL()}, null);
                State state = new State()) {
            state.importModel(ModelFiles.fromResource(loader, "lookup"), "serve");
            state.importModel(ModelFiles.fromResource(loader, "/square.pbtxt"));
            assertEquals(22, total(state));
            assertEquals(9, state.plan().feed("x").fetch("y").run(Tensor.scalar(3f))[0].floats().get());
            assertFails(CApi.GS_ERROR_NOT_FOUND, "absent", () -> ModelFiles.fromResource(loader, "absent"));
            assertFails(CApi.GS_ERROR_IO, "saved_model.pb", () -> ModelFiles.fromResource(loader, "empty"));
        }
    }

    @Test
    void aForkKeepsItsOwnVariablesAndSavesThem() {
        try (State state = new State(); State restored = new State()) {
            state.importResource("formats/module");
            total(state);
            try (State fork = state.fork()) {
                total(fork);
                assertEquals(1, calls(state));
                fork.saveModel(folder);
            }
            restored.importFile(folder);
            assertEquals(2, calls(restored));
        }
    }

    private static float total(State state) {
        Plan plan = state.plan().useSignature("serving_default").feed("n").fetch("total");
        return plan.run(Tensor.scalar(2))[0].floats().get();
    }

    private static int calls(State state) {
        return state.plan().useSignature("count").fetch("calls").run()[0].ints().get();
    }
}
