//! Has Cargo build again when a file of the console changes, since they are embedded.

fn main() {
    println!("cargo::rerun-if-changed=src/console/web");
}
