package org.graphstate;

import java.lang.ref.Reference;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import org.graphstate.c.CApi;
import org.graphstate.c.gs_connection;

/** Layers by their names, to be wired into graph layers. */
public final class Repository extends Handle {
    /** An empty one. */
    public Repository() {
        super(CApi::gs_repository_create, CApi::gs_repository_destroy);
    }

    /** Adds a layer whose name is not taken. */
    public Repository add(Layer layer) {
        layer.check(CApi.gs_repository_add(id, layer.id));
        Reference.reachabilityFence(this);
        return this;
    }

    /** The layer of that name. */
    public Layer get(String name) {
        return new Layer(this, created -> CApi.gs_repository_get(id, Native.text(name), created));
    }

    /** The names of the layers. */
    public List<String> layers() {
        return Results.names(this, (text, room, length) -> CApi.gs_repository_layers(id, text, room, length));
    }

    /** A graph layer of those that the connections name; if prefixed, of copies with parameters of their own. */
    public Layer wire(String name, long[] inputs, long[] outputs, boolean prefixed, Connection... connections) {
        try (Scratch scratch = new Scratch()) {
            // JavaCPP's setters would keep pointers to texts that it has freed, so the fields are written as words.
            long[] words = Arrays.stream(connections)
                    .flatMapToLong(it -> LongStream.of(scratch.address(it.from), scratch.address(it.to), it.time))
                    .toArray();
            gs_connection list = new gs_connection(scratch.longs(words));
            return new Layer(this, created -> CApi.gs_layer_create_graph(Native.text(name), id, inputs, inputs.length,
                    outputs, outputs.length, list, connections.length, prefixed ? 1 : 0, created));
        }
    }

    /** An edge between two ports, each {@code name[n]}, {@code <input>[n]} or {@code <output>[n]}, from 1. */
    public static final class Connection {
        private final String from;
        private final String to;
        private final long time;

        /** At step t the target gets the source's value of step t - time. */
        public Connection(String from, String to, long time) {
            this.from = from;
            this.to = to;
            this.time = time;
        }
    }
}
