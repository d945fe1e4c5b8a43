//! Generates the C header and the code that reads and writes TensorFlow's messages, and names the shared library.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use protox::prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use protox::prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_header(&out)?;
    keep_shared_library_loaded()?;
    shrink_shared_library(&out)?;
    // Cargo would also give the name to the shared library of a crate that depends on this one.
    if option_env!("CARGO_PRIMARY_PACKAGE").is_some() {
        name_shared_library(&out)?;
    }
    generate_descriptors(&out)?;
    generate_onnx_schema()?;
    generate_schema(&out)
}

/// A test compares this header with the one that is checked in.
fn generate_header(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/ffi");
    let config = cbindgen::Config::from_file("src/ffi/cbindgen.toml")?;
    let header = cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate()?;
    header.write_to_file(out.join("graphstate.h"));
    Ok(())
}

/// Workers and the destructors of threads may run the library's code after `dlclose`. Apple's loader keeps any library
/// that has thread-locals.
fn keep_shared_library_loaded() -> Result<(), Box<dyn Error>> {
    if env::var_os("CARGO_CFG_UNIX").is_some() && env::var("CARGO_CFG_TARGET_VENDOR")? != "apple" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    Ok(())
}

/// Asks the linker for each saving that it, and the C library that it links to, can give.
fn shrink_shared_library(out: &Path) -> Result<(), Box<dyn Error>> {
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || env::var("PROFILE")? != "release" {
        return Ok(());
    }
    // glibc reads packed relocations from 2.36, the version that also added `arc4random`.
    let needs_glibc = "unsafe extern \"C\" { safe fn arc4random() -> u32; } fn main() { arc4random(); }";
    for (flag, program) in [("-Wl,--icf=all", "fn main() {}"), ("-Wl,-z,pack-relative-relocs", needs_glibc)] {
        if links(out, flag, program)? {
            println!("cargo::rustc-link-arg-cdylib={flag}");
        }
    }
    Ok(())
}

/// Whether the target's linker takes this flag for this program.
fn links(out: &Path, flag: &str, program: &str) -> Result<bool, Box<dyn Error>> {
    fs::write(out.join("probe.rs"), program)?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(out.join("probe.rs")).arg("--out-dir").arg(out);
    rustc.args(["--edition=2024", "--target", &env::var("TARGET")?]);
    rustc.args(["-Wl,--fatal-warnings", flag].map(|flag| format!("-Clink-arg={flag}")));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    Ok(rustc.output()?.status.success())
}

/// Programs load the library by a name that holds its major version. A link of that name lets them run from cargo's folders.
fn name_shared_library(out: &Path) -> Result<(), Box<dyn Error>> {
    let major = env::var("CARGO_PKG_VERSION_MAJOR")?;
    let (flag, name, file) = if env::var("CARGO_CFG_TARGET_VENDOR")? == "apple" {
        ("-install_name,@rpath/", format!("libgraphstate.{major}.dylib"), "libgraphstate.dylib")
    } else if env::var_os("CARGO_CFG_UNIX").is_some() {
        ("-soname,", format!("libgraphstate.so.{major}"), "libgraphstate.so")
    } else {
        return Ok(());
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,{flag}{name}");
    #[cfg(unix)]
    for folder in out.ancestors().nth(3).into_iter().flat_map(|profile| [profile.into(), profile.join("deps")]) {
        match std::os::unix::fs::symlink(file, folder.join(&name)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                println!("cargo::warning={name}: {error}")
            }
            _ => {}
        }
    }
    Ok(())
}

fn generate_onnx_schema() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/formats/onnx/onnx.proto");
    let mut schema = protox::compile(["onnx.proto"], ["src/formats/onnx"])?;
    schema.file.iter_mut().for_each(|file| file.source_code_info = None);
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(schema)?)
}

fn generate_schema(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/formats/schema.proto");
    let mut schema = protox::compile(["schema.proto"], ["src/formats"])?;
    schema.file.iter_mut().for_each(|file| file.source_code_info = None);
    let table: String = schema.file.iter().map(|file| text_table("", &file.message_type, &file.enum_type)).collect();
    fs::write(out.join("text_table.rs"), table)?;
    schema.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(keep_lazy_fields_encoded);
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(schema)?)
}

/// The statics that describe these types, and those nested in them, to `formats::text`.
fn text_table(outer: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> String {
    let mut code = String::new();
    for item in enums {
        let values: Vec<_> = item.value.iter().map(|value| (value.name(), value.number())).collect();
        code += &format!("static {outer}{}: &[(&str, i32)] = &{values:?};\n", item.name());
    }
    for message in messages {
        let path = format!("{outer}{}", message.name());
        code += &format!("pub static {path}: Message = Message(&[\n");
        for field in &message.field {
            let target = field.type_name().trim_start_matches(".schema.").replace('.', "_");
            let kind = match field.r#type() {
                Type::Message => format!("Message(&{target})"),
                Type::Enum => format!("Enum({target})"),
                Type::Int32 => "Integer(i32::MIN as i64, i32::MAX as u64)".into(),
                Type::Int64 => "Integer(i64::MIN, i64::MAX as u64)".into(),
                Type::Uint32 | Type::Fixed32 => "Integer(0, u32::MAX as u64)".into(),
                Type::Uint64 => "Integer(0, u64::MAX)".into(),
                Type::String => "Bytes".into(),
                same_name => format!("{same_name:?}"),
            };
            let (name, number, repeated) = (field.name(), field.number(), field.label() == Label::Repeated);
            let in_oneof = field.oneof_index.is_some() && !field.proto3_optional();
            code += &format!(
                "MessageField {{ name: {name:?}, number: {number}, repeated: {repeated}, in_oneof: {in_oneof}, \
                 kind: FieldKind::{kind} }},\n"
            );
        }
        code += "]);\n";
        code += &text_table(&format!("{path}_"), &message.nested_type, &message.enum_type);
    }
    code
}

/// A static for each of TensorFlow's messages, with the names of all its fields.
fn generate_descriptors(out: &Path) -> Result<(), Box<dyn Error>> {
    let path = "src/formats/text/descriptors.txt";
    println!("cargo::rerun-if-changed={path}");
    let mut code = String::new();
    for line in fs::read_to_string(path)?.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split(' ');
        let name = words.next().unwrap_or_default();
        code +=
            &format!("pub static {}: Descriptor = Descriptor {{ name: {name:?}, fields: &[", name.replace('.', "_"));
        for word in words {
            code += &match word.split_once(':') {
                Some((field, message)) => format!("({field:?}, Some(&{})), ", message.replace('.', "_")),
                None => format!("({word:?}, None), "),
            };
        }
        code += "] };\n";
    }
    Ok(fs::write(out.join("text_descriptors.rs"), code)?)
}

/// On the wire, a nested message and its bytes are the same.
fn keep_lazy_fields_encoded(message: &mut DescriptorProto) {
    for field in message.field.iter_mut().filter(|field| field.options.as_ref().is_some_and(|it| it.lazy())) {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
    message.nested_type.iter_mut().for_each(keep_lazy_fields_encoded);
}
