//! Generates the C header and the code that reads and writes TensorFlow's messages, and names the shared library.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use protox::prost_reflect::prost_types::{DescriptorProto, field_descriptor_proto::Type};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_header(&out)?;
    // Cargo would also give the name to the shared library of a crate that depends on this one.
    if option_env!("CARGO_PRIMARY_PACKAGE").is_some() {
        name_shared_library(&out)?;
    }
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

fn generate_schema(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/formats/schema.proto");
    let mut schema = protox::compile(["schema.proto"], ["src/formats"])?;
    schema.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(out.join("schema.bin"), schema.encode_to_vec())?;
    schema.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(keep_lazy_fields_encoded);
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(schema)?)
}

/// On the wire, a nested message and its bytes are the same.
fn keep_lazy_fields_encoded(message: &mut DescriptorProto) {
    for field in message.field.iter_mut().filter(|field| field.options.as_ref().is_some_and(|it| it.lazy())) {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
    message.nested_type.iter_mut().for_each(keep_lazy_fields_encoded);
}
