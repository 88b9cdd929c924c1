//! Compiles the C, and binds each function of the server or of the shim that `src/pg` names.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pgrx_pg_config::Pgrx;

type Outcome<T> = Result<T, Box<dyn Error>>;

const HEADER: &str = "src/pg/ffi/shim.h";
/// What pgrx does not bind.
const TYPES: &str = "Brisk.*|GISTSTATE|GISTScanOpaqueData|GISTSearchHeapItem|Split(ed)?PageLayout|gistxlogPage|GiSTOptions\
    |GistOptBufferingMode|MultirangeType|Gin(State|Options|TupleCollector|NullCategory|TernaryValue)\
    |Gin(Scan(Opaque|Key|Entry)|Btree|PageOpaque)(Data)?|GinBtreeStack|GinPlaceToPageRC|GinMetaPageData|GinStatsData|PostingItem\
    |FormData_pg_constraint|CopyFromStateData|CopyFromRoutine|CopySource|EolType|PartitionKeyData|BTPageOpaqueData|BTCycleId|Hash(MetaPage|PageOpaque)Data|Bucket";
const VARIABLES: &str = "BRISK_.*|GIN_([^A].*)|BTP_.*|BT_(IS_POSTING|OFFSET_MASK|PIVOT_HEAP_TID_ATTR)|BTREE_NONLEAF_FILLFACTOR|INDEX_ALT_TID_MASK\
    |P_NONE|LH_.*|HASH_(MAGIC|VERSION)|HASHO_PAGE_ID|HASHSTANDARD_PROC|autovacuum_work_mem|GinFuzzySearchLimit";

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Every name that `src/pg` takes from `sys` or from `bare`.
fn names_in_use() -> Outcome<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for file in glob::glob("src/pg/**/*.rs")? {
        for path in fs::read_to_string(file?)?.split(|c| !is_in_name(c) && c != ':') {
            let mut parts = path.split("::").skip_while(|part| !["sys", "bare"].contains(part));
            names.extend(parts.find(|part| !["sys", "bare", ""].contains(part)).map(String::from));
        }
    }
    Ok(names)
}

/// pgrx binds many functions too, but its guard would not carry their errors whole. So a name that the
/// header does not declare is hidden behind a constant, and to call it is a compiler error.
fn hide_undeclared(names: &BTreeSet<String>, compiler: &cc::Build) -> Outcome<String> {
    let header = String::from_utf8(compiler.clone().file(HEADER).flag("-dD").try_expand()?)?;
    let code = header.lines().filter_map(|line| match line.strip_prefix("#define ") {
        Some(definition) => definition.split(' ').next().filter(|name| !name.contains('(')),
        None => Some(line).filter(|line| !line.starts_with('#')),
    });
    let declared = BTreeSet::from_iter(code.flat_map(|line| line.split(|c| !is_in_name(c))));
    let is_constant = |name: &str| !name.contains(char::is_lowercase);
    let hidden = names.iter().filter(|name| !is_constant(name) && !declared.contains(&name[..]));
    Ok(hidden.map(|name| format!("pub const {name}: NotInShimHeader = NotInShimHeader;")).collect())
}

/// Also writes a C function for each inline one, to `wrappers`.
fn bind(names: &BTreeSet<String>, flags: &[String], wrappers: &Path) -> Outcome<String> {
    let bindings = bindgen::builder()
        .header(HEADER)
        .clang_args(flags)
        .allowlist_recursively(false)
        .allowlist_function(Vec::from_iter(names.iter().map(String::as_str)).join("|"))
        .allowlist_type(TYPES)
        .allowlist_var(VARIABLES)
        .wrap_static_fns(true)
        .wrap_static_fns_path(wrappers)
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .merge_extern_blocks(true)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .generate()?;
    Ok(bindings.to_string())
}

fn main() -> Outcome<()> {
    let major = (15..=18)
        .find(|major| env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some())
        .ok_or("enable one of the features pg15 to pg18")?;
    let config = Pgrx::from_config()?.get(&format!("pg{major}"))?;
    let server = format!("-isystem{}", config.includedir_server()?.display());
    let mut flags = vec![server, "-Isrc/pg".into()];
    flags.extend(shlex::split(&config.cppflags()?.to_string_lossy()).ok_or("bad CPPFLAGS")?);
    // They would take the place of the C library's own, and want optimisation on.
    flags.retain(|flag| !flag.contains("_FORTIFY_SOURCE"));
    let mut compiler = cc::Build::new();
    compiler.flags(env::var("BRISK_CFLAGS").unwrap_or_default().split_whitespace());
    compiler.include(".").flags(&flags).flags([
        "-Werror=implicit-function-declaration",
        "-fno-strict-aliasing",
        "-fwrapv",
        "-Wno-unused-parameter",
    ]);

    let (names, out) = (names_in_use()?, PathBuf::from(env::var("OUT_DIR")?));
    let bindings = bind(&names, &flags, &out.join("inline.c"))?;
    let block = "unsafe extern \"C-unwind\" {";
    let (_, rest) = bindings.split_once(block).ok_or("bindgen wrote no functions")?;
    let (functions, _) = rest.split_once('}').ok_or("bindgen's functions do not end")?;
    // The attribute turns the longjmp of a server ERROR into a panic, so that Rust frames unwind.
    fs::write(out.join("guarded.rs"), format!("#[pgrx::pg_guard] {block}{functions}}}"))?;
    fs::write(out.join("bare.rs"), bindings + &hide_undeclared(&names, &compiler)?)?;

    let sources = glob::glob("src/pg/**/*.c")?.collect::<Result<Vec<_>, _>>()?;
    compiler.files(sources).file(out.join("inline.c")).compile("shim");
    println!("cargo::rerun-if-env-changed=BRISK_CFLAGS");
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    println!("cargo::rerun-if-changed=src/pg");
    Ok(())
}
