package org.graphstate;

import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

/** A parameter, which layers can share. In a state it is the variable of its name. */
public final class Parameter extends Handle {
    /** One that starts as a copy of the value, and keeps its name under every prefix. */
    public Parameter(String name, Tensor value) {
        this(created -> Views.lend(value, view -> CApi.gs_parameter_create(Native.text(name), view, created)));
    }

    private Parameter(ToIntFunction<long[]> create) {
        super(create, CApi::gs_parameter_destroy);
    }

    Parameter(Handle source, ToIntFunction<long[]> create) {
        super(source, create, CApi::gs_parameter_destroy);
    }
}
