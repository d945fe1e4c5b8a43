package org.graphstate.presets;

import org.bytedeco.javacpp.annotation.NoException;
import org.bytedeco.javacpp.annotation.Platform;
import org.bytedeco.javacpp.annotation.Properties;
import org.bytedeco.javacpp.tools.Info;
import org.bytedeco.javacpp.tools.InfoMap;
import org.bytedeco.javacpp.tools.InfoMapper;

/** Tells JavaCPP how to turn graphstate.h into the package {@code org.graphstate.c}. */
@Properties(
        value = {
            @Platform(include = "graphstate.h", link = "graphstate", define = "STRING_BYTES_CHARSET \"UTF-8\""),
            // There graphstate.lib is the static library, and graphstate.dll.lib the DLL's. The # says to link it, not load it.
            @Platform(value = "windows", link = "graphstate.dll#", preload = "graphstate")
        },
        target = "org.graphstate.c",
        global = "org.graphstate.c.CApi")
@NoException
public class Header implements InfoMapper {
    /** Each pointer type multiplies a function's overloads, and so the JNI code. Those for NIO buffers are left out. */
    @Override
    public void map(InfoMap infos) {
        infos.put(new Info("const char").valueTypes("byte").pointerTypes("String"))
                .put(new Info("char").cast().valueTypes("byte").pointerTypes("BytePointer", "byte[]"))
                .put(new Info("int32_t").cast().valueTypes("int").pointerTypes("IntPointer", "int[]"))
                .put(new Info("int64_t").cast().valueTypes("long").pointerTypes("LongPointer", "long[]"))
                .put(new Info("gs_string::data").javaText(
                        "public native @Cast(\"const char*\") BytePointer data(); public native gs_string data(BytePointer data);"))
                .put(new Info("float").valueTypes("float").pointerTypes("FloatPointer", "float[]"));
    }
}
