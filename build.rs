//! Compiles the C shim, and binds it and the parts of the server that pgrx leaves out.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use pgrx_pg_config::Pgrx;

/// Some are in pgrx too, but may raise errors that its guard would not carry whole.
const FUNCTIONS: &str = "brisk_.*|gist(Split|FormTuple|getadjusted|union|nospace|placetopage\
    |doinsert|initpage|build|beginscan|rescan|gettuple|getbitmap|endscan|costestimate|property)\
    |initGISTstate|CheckForSerializableConflictIn|make_multirange|multirange_get_bounds\
    |ProcessInterrupts|(Oid)?FunctionCall2Coll|shm_mq_receive|WaitForParallelWorkersTo.*\
    |gin(CompareAttEntries|EntryInsert|HeapTupleFastCollect|(Free|New)ScanKeys?|bulkdelete)\
    |gin(vacuumcleanup|costestimate)|initGinState|Gin(FormTuple|InitPage)|FunctionCall[34]Coll\
    |PredicateLockPage|FreeSpaceMapVacuum|btinsert|_bt_doinsert|find_inheritance_children\
    |_bt_(check_third_page|initmetapage|pageinit)|index_form_tuple|IsSystemRelation|find_all_inheritors\
    |get_partition_ancestors|ExecInitNode";
const BARE_FUNCTIONS: &str = "brisk_try|ReThrowError|ssup_datum_unsigned_cmp|bt(build|insert|rescan)\
    |standard_(ExecutorRun|ProcessUtility)|brisk_is_called_by_copy|brisk_report_copy_line\
    |brisk_output|brisk_serve_reads|brisk_is_being_reindexed|GetUserIdAndSecContext|gintuple_get_.*";
const SOURCES: &[&str] = &[
    "src/pg/shim.c",
    "src/pg/btree.c",
    "src/pg/btree_build.c",
    "src/pg/build_scan.c",
    "src/pg/bulk.c",
    "src/pg/cache_catalog.c",
    "src/pg/cache_expr.c",
    "src/pg/cache_memory.c",
    "src/pg/copy.c",
    "src/pg/gin_list.c",
    "src/pg/gin_tree.c",
    "src/pg/plan.c",
    "src/pg/prefetcher.c",
    "src/pg/table_blocks.c",
];
const TYPES: &str = "Brisk.*|GISTSTATE|Split(ed)?PageLayout|gistxlogPage|GiSTOptions\
    |GistOptBufferingMode|MultirangeType|Gin(State|Options|TupleCollector|NullCategory|TernaryValue)\
    |Gin(Scan(Opaque|Key|Entry)|Btree|PageOpaque)(Data)?|GinBtreeStack|GinPlaceToPageRC|GinMetaPageData|GinStatsData|PostingItem\
    |BTPageOpaqueData|BTCycleId";
const CONSTANTS: &str =
    "BRISK_.*|GIN_.*|BTP_.*|BT_IS_POSTING|BTREE_NONLEAF_FILLFACTOR|INDEX_ALT_TID_MASK|P_NONE";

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

    let bind = |functions, types, constants| {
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
    let (bindings, out) = (bind(FUNCTIONS, TYPES, CONSTANTS)?, PathBuf::from(env::var("OUT_DIR")?));
    // Turns the longjmp of a server ERROR into a panic, so that Rust frames unwind.
    let block = "unsafe extern \"C-unwind\" {";
    assert!(bindings.contains(block), "bindgen wrote no extern block to guard");
    let guarded = bindings.replace(block, &format!("#[pgrx::pg_guard] {block}"));
    fs::write(out.join("guarded.rs"), guarded)?;
    fs::write(out.join("bare.rs"), bind(BARE_FUNCTIONS, "", "")?)?;

    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    for file in SOURCES.iter().chain(&["src/pg/shim.h"]) {
        println!("cargo::rerun-if-changed={file}");
    }
    Ok(())
}
