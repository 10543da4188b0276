//! Finds libug_tune: in `$UG_TUNE_LIB_DIR`, else beside this crate, else where the linker looks.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    println!("cargo:rerun-if-env-changed=UG_TUNE_LIB_DIR");
    println!("cargo:rustc-link-lib=dylib=ug_tune");
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    // The first is for a checkout, and the second for PREFIX/share/ug-tune/rust.
    let beside = ["../../build/lib", "../../../lib"].map(|path| here.join(path));
    let folder = env::var_os("UG_TUNE_LIB_DIR")
        .map(PathBuf::from)
        .or_else(|| beside.into_iter().find(|lib| lib.join("libug_tune.so").exists()));
    if let Some(folder) = folder {
        println!("cargo:rustc-link-search=native={}", folder.display());
        // Cargo gives this only to the crate's own examples and tests.
        println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
        // A build script of a crate that uses this one gets it as DEP_UG_TUNE_LIB_DIR.
        println!("cargo:lib_dir={}", folder.display());
    }
}
