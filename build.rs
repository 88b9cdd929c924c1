//! Compiles the C shim, and binds it and each function of the server that we call.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use pgrx_pg_config::Pgrx;

const BARE_FUNCTIONS: &str = "brisk_try|ReThrowError|ssup_datum_unsigned_cmp|bt(build|insert|rescan)|hashbuild\
    |standard_(ExecutorRun|ProcessUtility|planner)|brisk_is_called_by_copy|brisk_report_copy_line\
    |brisk_output|brisk_serve_reads|brisk_is_being_reindexed|GetUserIdAndSecContext|gintuple_get_.*";
const SOURCES: &[&str] = &[
    "src/pg/shim.c",
    "src/pg/btree.c",
    "src/pg/btree_build.c",
    "src/pg/build.c",
    "src/pg/cache_catalog.c",
    "src/pg/cache_expr.c",
    "src/pg/cache_memory.c",
    "src/pg/copy.c",
    "src/pg/gin_list.c",
    "src/pg/gin_merger.c",
    "src/pg/gin_tree.c",
    "src/pg/plan.c",
    "src/pg/prefetcher.c",
    "src/pg/table_blocks.c",
];
const TYPES: &str = "Brisk.*|GISTSTATE|Split(ed)?PageLayout|gistxlogPage|GiSTOptions\
    |GistOptBufferingMode|MultirangeType|Gin(State|Options|TupleCollector|NullCategory|TernaryValue)\
    |Gin(Scan(Opaque|Key|Entry)|Btree|PageOpaque)(Data)?|GinBtreeStack|GinPlaceToPageRC|GinMetaPageData|GinStatsData|PostingItem\
    |BTPageOpaqueData|BTCycleId|Hash(MetaPage|PageOpaque)Data|Bucket";
const CONSTANTS: &str = "BRISK_.*|GIN_.*|BTP_.*|BT_IS_POSTING|BTREE_NONLEAF_FILLFACTOR|INDEX_ALT_TID_MASK\
    |P_NONE|LH_.*|HASH_(MAGIC|VERSION)|HASHO_PAGE_ID|HASHSTANDARD_PROC";

/// A pattern for every name that `src/pg` takes from `sys`. pgrx binds many of those functions too,
/// but its guard would not carry their errors whole.
fn names_in_use() -> Result<String, Box<dyn Error>> {
    let mut names = BTreeSet::new();
    for file in glob::glob("src/pg/**/*.rs")? {
        let text = fs::read_to_string(file?)?;
        let uses = text.split("sys::").skip(1);
        let is_end = |c: char| !c.is_alphanumeric() && c != '_';
        names.extend(uses.filter_map(|rest| rest.split(is_end).next()).map(String::from));
    }
    Ok(Vec::from_iter(names).join("|"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let major = (15..=18)
        .find(|major| env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some())
        .ok_or("enable one of the features pg15 to pg18")?;
    let config = Pgrx::from_config()?.get(&format!("pg{major}"))?;
    let mut flags = vec![format!("-isystem{}", config.includedir_server()?.display())];
    flags.extend(shlex::split(&config.cppflags()?.to_string_lossy()).ok_or("bad CPPFLAGS")?);
    // They would take the place of the C library's own, and want optimisation on.
    flags.retain(|flag| !flag.contains("_FORTIFY_SOURCE"));

    cc::Build::new()
        .files(SOURCES)
        .flags(&flags)
        .flags([
            "-Werror=implicit-function-declaration",
            "-fno-strict-aliasing",
            "-fwrapv",
            "-Wno-unused-parameter",
        ])
        .compile("shim");

    let bind = |functions: &str, types, constants| {
        bindgen::builder()
            .header("src/pg/shim.h")
            .clang_args(&flags)
            .allowlist_recursively(false)
            .allowlist_function(functions)
            .allowlist_type(types)
            .allowlist_var(constants)
            .default_enum_style(bindgen::EnumVariation::ModuleConsts)
            .override_abi(bindgen::Abi::CUnwind, ".*")
            .merge_extern_blocks(true)
            .generate_comments(false)
            .layout_tests(false)
            .formatter(bindgen::Formatter::None)
            .generate()
            .map(|bindings| bindings.to_string())
    };
    let bindings = bind(&names_in_use()?, TYPES, CONSTANTS)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Turns the longjmp of a server ERROR into a panic, so that Rust frames unwind.
    let block = "unsafe extern \"C-unwind\" {";
    assert!(bindings.contains(block), "bindgen wrote no extern block to guard");
    let guarded = bindings.replace(block, &format!("#[pgrx::pg_guard] {block}"));
    fs::write(out.join("guarded.rs"), guarded)?;
    fs::write(out.join("bare.rs"), bind(BARE_FUNCTIONS, "", "")?)?;

    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    println!("cargo::rerun-if-changed=src/pg");
    Ok(())
}
