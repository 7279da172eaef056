//! Finds, and if need be builds, the module under test.

use std::env::{self, consts};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The top of the checkout.
pub fn workspace_root() -> &'static Path {
    let testkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.parent().expect("testkit is a workspace member")
}

/// The Cargo that runs this program, in the top of the checkout.
pub fn cargo() -> Command {
    build_tool(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// `make`, in the top of the checkout.
pub fn make() -> Command {
    let mut make = build_tool("make".into());
    make.arg("--no-print-directory");
    make
}

fn build_tool(program: OsString) -> Command {
    let mut tool = Command::new(program);
    tool.current_dir(workspace_root());
    // Build scripts watch these, so inheriting this package's values would rebuild them.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            tool.env_remove(&name);
        }
    }
    tool
}

/// `CACHEGUARD_MODULE`, or else a fresh build in this program's own profile.
pub fn module_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| match env::var_os("CACHEGUARD_MODULE") {
        Some(path) => workspace_root().join(path),
        None => build_module(),
    })
}

/// `cargo test` doesn't build a `cdylib`, so without this the tests would load an old one.
fn build_module() -> PathBuf {
    let mut build = cargo();
    build.args(["build", "--quiet", "--lib", "--package", "cacheguard"]);
    if !cfg!(debug_assertions) {
        build.arg("--release");
    }
    let output = build.output().expect("cargo runs");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "cannot build the module:\n{errors}"
    );

    let program = env::current_exe().expect("this program has a path");
    let profile = program.ancestors().find(|dir| dir.join("deps").is_dir());
    let library = format!("{}cacheguard{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    profile.expect("Cargo built this program").join(library)
}
