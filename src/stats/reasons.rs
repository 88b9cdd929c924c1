//! The kinds of work, and the words for each reason to leave one to PostgreSQL. The features decide which applies.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Build,
    Insert,
    Batch,
    Prefetch,
    Search,
    KeyCheck,
}

impl Path {
    pub(super) const ALL: [Self; 6] =
        [Self::Build, Self::Insert, Self::Batch, Self::Prefetch, Self::Search, Self::KeyCheck];

    pub fn name(self) -> &'static str {
        ["build", "insert", "batch", "prefetch", "search", "check"][self as usize]
    }
}

/// Whether some work is ours.
pub type Verdict = Result<(), Reason>;

impl Reason {
    #[inline]
    pub fn unless(self, is_met: bool) -> Verdict {
        if is_met { Ok(()) } else { Err(self) }
    }
}

macro_rules! reasons {
    ($($reason:ident = $name:literal, $detail:literal $(, $hint:literal)?;)+) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Reason {
            $($reason),+
        }

        impl Reason {
            pub(super) const ALL: &[Self] = &[$(Self::$reason),+];

            pub fn name(self) -> &'static str {
                [$($name),+][self as usize]
            }

            pub fn detail(self) -> &'static str {
                [$($detail),+][self as usize]
            }

            /// What would change it, if a user can.
            pub fn hint(self) -> Option<&'static str> {
                [$(None$(.or(Some($hint)))?),+][self as usize]
            }
        }
    };
}

reasons! {
    BtreeBuildOff = "switched off", "brisk.enable_btree_build is off.", "Turn it on.";
    BtreeInsertOff = "switched off", "brisk.enable_btree_insert is off.", "Turn it on.";
    HashBuildOff = "switched off", "brisk.enable_hash_build is off.", "Turn it on.";
    BatchingOff = "switched off", "brisk.enable_batching is off.", "Turn it on.";
    StockGinOff = "switched off", "brisk.enable_stock_gin is off.", "Turn it on.";
    StockGistOff = "switched off", "brisk.enable_stock_gist is off.", "Turn it on.";
    GistInsertOff = "switched off", "brisk.enable_gist_insert is off.", "Turn it on.";
    GistScanOff = "switched off", "brisk.enable_gist_scan is off.", "Turn it on.";
    KeyProbeOff = "switched off", "brisk.enable_fkey_probe is off.", "Turn it on.";

    Method = "method", "pg_brisk has no faster way to do this for the index's method.";
    SystemTable = "system table", "The index is that of a catalog or a TOAST table.";
    TableKind = "kind of table", "The table, or one of its partitions, is not an ordinary heap.";
    NotValid = "not valid", "The index is still being built, or its build has failed.",
        "Wait for the build, or use REINDEX.";
    OldFormat = "old format", "pg_upgrade has carried the index from a version with another format.", "Use REINDEX.";
    ExpiringSnapshots = "old_snapshot_threshold", "Snapshots may expire.", "Set old_snapshot_threshold to -1.";

    SmallTable = "small table", "The table is too small for a build to gain.";
    Memory = "memory", "The system is short of memory.";
    TempSpace = "temporary space", "Our sort might exceed temp_file_limit, where PostgreSQL needs no file.",
        "Raise temp_file_limit.";
    NoWorkers = "no workers", "Only its comparator orders the first column, so our build gains only with parallel workers.",
        "Raise max_parallel_maintenance_workers or maintenance_work_mem. A small table gets no workers.";
    Abbreviations = "abbreviated keys", "PostgreSQL sorts the first column by abbreviated keys, which is as fast for these values.",
        "Where the order of the text does not matter, give the index COLLATE \"C\".";
    Trial = "trial", "The first column has an ICU collation, so each build first tries which sort is faster for its values.";
    Buffering = "buffering", "The index asks for PostgreSQL's buffering build.", "Reset its option buffering.";

    GistClass = "operator class", "pg_brisk cannot read the keys of one of the index's operator classes.",
        "See whether brisk.advise() lists the index.";
    StringKeys = "operator class", "The keys of the index's operator class are C strings.";
    OneColumn = "one column", "With one column and no constraint, PostgreSQL inserts into a gist index as fast.";
    Distance = "distance", "The search is ordered by distance.", "brisk_gist has such searches of its own.";
    Unlogged = "not logged", "The index is unlogged or temporary, or its changes are not logged in this transaction.",
        "Use ALTER TABLE ... SET LOGGED, or see brisk.advise().";
    FuzzySearch = "gin_fuzzy_search_limit", "The search may return only a sample.", "Set gin_fuzzy_search_limit to 0.";

    FirstColumn = "key type", "Only its comparator orders the index's first column, so PostgreSQL descends as fast.",
        "Put a column of integers, times, uuids or text first, if the queries allow it.";
    UnsortedKeys = "key type", "Only its comparator orders one of the index's columns, so sorting the entries would not pay.";
    LongValue = "long value", "A value is long, compressed or stored out of line.";
    FullLeaf = "page split", "The entry's leaf is full, and PostgreSQL splits it.";
    Duplicate = "duplicate", "The unique index has an entry with the same key, such as that of the row's old version.";
    Unproven = "unproven place", "The descent could not confirm its guess at the entry's place.";
    Resting = "no gain", "The short cut has lately failed too often, so it is tried only now and then.";

    Unique = "unique", "A unique index has to check its entries in the order in which they come.";
    SearchedTable = "constraint", "The table has an exclusion constraint or a deferrable one, which searches between rows.";
    FewRows = "few rows", "The statement has had too few rows to pay for a look at each partition.",
        "Send more rows in each statement.";
    OtherCode = "trigger or function", "A trigger or a function that might read the index runs between the rows.",
        "Use an AFTER trigger in place of a BEFORE ROW trigger, or declare the function IMMUTABLE if it is.";

    Period = "period", "The key has a PERIOD, so its parent's index is not a B-tree.";
    Conversion = "conversion", "A value would have to be converted for the parent's index.",
        "Give the referencing column the type of the referenced one.";
    Collation = "collation", "The check compares in another collation than the parent's index does.",
        "Give the parent's index and the referencing column's type the collation of the referenced column.";
    Rights = "rights", "The parent's owner lacks a right that the check needs, or has it only on single columns.",
        "Grant the owner SELECT and UPDATE on the parent, and USAGE on its schema.";
    RowSecurity = "row security", "Row security is forced on the parent's owner.",
        "Use ALTER TABLE ... NO FORCE ROW LEVEL SECURITY, if the policies need not bind the owner.";
    Parent = "parent row", "The parent row is missing, is locked, or has been changed by another transaction.";
}
