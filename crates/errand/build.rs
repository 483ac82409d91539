//! Compiles the gRPC schema, without a system `protoc`.

#[cfg(feature = "grpc")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

    println!("cargo::rerun-if-changed=src/grpc/a2a.proto");
    let mut compiler = protox::Compiler::new(["src/grpc"])?;
    compiler.include_imports(true).open_file("a2a.proto")?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    // On the wire a message is the same as its bytes. Keeping JSON values as bytes lets them be converted straight to
    // text, in their own order, and deeper than prost's fixed recursion limit would let them nest.
    let mut files = compiler.file_descriptor_set();
    for field in files.file.iter_mut().flat_map(|file| &mut file.message_type).flat_map(|message| &mut message.field) {
        if matches!(field.type_name(), ".google.protobuf.Struct" | ".google.protobuf.Value") {
            field.set_type(Type::Bytes);
            (field.type_name, field.proto3_optional) = (None, Some(field.oneof_index.is_none()));
        }
    }
    Ok(prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(files)?)
}

#[cfg(not(feature = "grpc"))]
fn main() {}
