package org.graphstate;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.graphstate.c.CApi;

/** A named set of inputs and outputs. Each side is in order of key. */
public final class Signature {
    /** What the caller feeds. */
    public final Map<String, Port> inputs;
    /** What the caller may fetch. */
    public final Map<String, Port> outputs;

    Signature(State state, String name) {
        inputs = ports(state, name, CApi.GS_SIGNATURE_INPUTS);
        outputs = ports(state, name, CApi.GS_SIGNATURE_OUTPUTS);
    }

    private static Map<String, Port> ports(State state, String name, int side) {
        List<String> keys = Results.names(
                state, (text, room, length) -> CApi.gs_signature_keys(state.id, name, side, text, room, length));
        List<Output> tensors = Output.list(
                state, (ids, room, length) -> CApi.gs_signature_tensors(state.id, name, side, ids, room, length));
        Map<String, Port> ports = new LinkedHashMap<>();
        for (Output tensor : tensors) {
            int index = ports.size();
            TensorType type = Results.type(state, (dtype, sizes, room, rank) ->
                    CApi.gs_signature_type(state.id, name, side, index, dtype, sizes, room, rank));
            ports.put(keys.get(index), new Port(tensor, type));
        }
        return Collections.unmodifiableMap(ports);
    }

    /** An input or an output. */
    public static final class Port {
        /** Its tensor of the graph. */
        public final Output tensor;
        /** The type that the signature declares. */
        public final TensorType type;

        private Port(Output tensor, TensorType type) {
            this.tensor = tensor;
            this.type = type;
        }
    }
}
