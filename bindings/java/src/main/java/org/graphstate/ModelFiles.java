package org.graphstate;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.net.JarURLConnection;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLConnection;
import java.nio.file.FileVisitOption;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.TreeMap;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.stream.Stream;
import org.graphstate.c.CApi;

/** The bytes of an ONNX model, a GraphDef or a SavedModel's files, which can be sent to another machine. */
public final class ModelFiles implements Serializable {
    private static final long serialVersionUID = 1;
    private static final String SAVED_MODEL = "saved_model.pb";
    private static final List<String> FOLDERS = List.of("variables/", "assets/");

    /** Null for a SavedModel. */
    private final byte[] graphDef;
    /** A SavedModel's files, by their names within its folder. */
    private final TreeMap<String, byte[]> files = new TreeMap<>();

    private ModelFiles(byte[] graphDef) {
        this.graphDef = graphDef;
    }

    /** A copy of a GraphDef, binary or text, or of an ONNX model. */
    public static ModelFiles fromGraphDef(byte[] graphDef) {
        return new ModelFiles(graphDef.clone());
    }

    /** Reads an ONNX model of one file, a GraphDef, or a SavedModel by its folder or its {@code saved_model.pb}. */
    public static ModelFiles fromPath(Path path) {
        try {
            if (Files.isDirectory(path)) return fromFolder(path);
            if (path.endsWith(SAVED_MODEL)) return fromFolder(path.toAbsolutePath().getParent());
            return new ModelFiles(Files.readAllBytes(path));
        } catch (IOException error) {
            throw unreadable(path, error);
        }
    }

    /** As {@link #fromResource(ClassLoader, String)}, with the thread's context class loader. */
    public static ModelFiles fromResource(String name) {
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        return fromResource(loader == null ? ClassLoader.getSystemClassLoader() : loader, name);
    }

    /** As {@link #fromPath}, for a name from the root of the class path, such as {@code models/adder}. */
    public static ModelFiles fromResource(ClassLoader loader, String name) {
        String bare = name.replaceAll("^/|/$", "");
        // A jar need not have entries for its folders.
        URL url = loader.getResource(bare + "/" + SAVED_MODEL);
        if (url == null) url = loader.getResource(bare);
        if (url == null) {
            throw new GraphStateException(CApi.GS_ERROR_NOT_FOUND, "the class path has no model \"" + name + '"');
        }
        try {
            if (url.getProtocol().equals("file")) return fromPath(Path.of(url.toURI()));
            URLConnection connection = url.openConnection();
            if (!(connection instanceof JarURLConnection)) {
                throw new GraphStateException(CApi.GS_ERROR_UNSUPPORTED, url + " is neither a file nor in a jar");
            }
            // A cached jar is shared, and may not be closed.
            connection.setUseCaches(false);
            return fromJar((JarURLConnection) connection);
        } catch (IOException | URISyntaxException error) {
            throw unreadable(url, error);
        }
    }

    /** Adds the model to a state, and gives the status. */
    int importInto(long state, String[] tags) {
        try (Scratch scratch = new Scratch()) {
            if (graphDef == null) {
                long[] sizes = files.values().stream().mapToLong(file -> file.length).toArray();
                return CApi.gs_import_memory_files(state, scratch.texts(files.keySet()), scratch.arrays(files.values()),
                        scratch.longs(sizes), sizes.length, scratch.texts(tags), tags.length);
            }
            if (tags.length > 0) {
                throw new GraphStateException(CApi.GS_ERROR_INVALID_ARGUMENT, "a GraphDef has no tags");
            }
            return CApi.gs_import_memory(state, scratch.arrays(List.of(graphDef)).get(0), graphDef.length);
        }
    }

    private static ModelFiles fromFolder(Path folder) throws IOException {
        ModelFiles model = new ModelFiles(null);
        model.files.put(SAVED_MODEL, Files.readAllBytes(folder.resolve(SAVED_MODEL)));
        for (String inner : FOLDERS) {
            if (!Files.isDirectory(folder.resolve(inner))) continue;
            try (Stream<Path> listing = Files.walk(folder.resolve(inner), FileVisitOption.FOLLOW_LINKS)) {
                for (Path file : listing.filter(Files::isRegularFile).toArray(Path[]::new)) {
                    String name = folder.relativize(file).toString().replace(File.separatorChar, '/');
                    model.files.put(name, Files.readAllBytes(file));
                }
            }
        }
        return model;
    }

    private static ModelFiles fromJar(JarURLConnection connection) throws IOException {
        try (JarFile jar = connection.getJarFile()) {
            JarEntry main = connection.getJarEntry();
            String name = main.getName();
            if (main.isDirectory()) throw new IOException("the folder has no " + SAVED_MODEL);
            if (!("/" + name).endsWith("/" + SAVED_MODEL)) return new ModelFiles(read(jar, main));

            ModelFiles model = new ModelFiles(null);
            model.files.put(SAVED_MODEL, read(jar, main));
            String folder = name.substring(0, name.length() - SAVED_MODEL.length());
            for (JarEntry entry : Collections.list(jar.entries())) {
                if (!entry.isDirectory() && FOLDERS.stream().anyMatch(it -> entry.getName().startsWith(folder + it))) {
                    model.files.put(entry.getName().substring(folder.length()), read(jar, entry));
                }
            }
            return model;
        }
    }

    private static byte[] read(JarFile jar, JarEntry entry) throws IOException {
        try (InputStream stream = jar.getInputStream(entry)) {
            return stream.readAllBytes();
        }
    }

    private static GraphStateException unreadable(Object place, Exception cause) {
        GraphStateException error = new GraphStateException(CApi.GS_ERROR_IO, "cannot read " + place + ": " + cause);
        error.initCause(cause);
        return error;
    }
}
