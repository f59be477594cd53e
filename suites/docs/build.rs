//! Lists the README and every page under `docs/` for rustdoc, so that no page can be left out.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }

    let mut modules = String::new();
    for page in pages
        .iter()
        .filter(|page| page.extension() == Some("md".as_ref()))
    {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        writeln!(
            modules,
            "#[doc = include_str!({page:?})] mod {name}_page {{}}"
        )?;
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("pages.rs"),
        modules,
    )?)
}
