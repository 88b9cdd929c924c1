//! Compares what an index answers with what a sequential scan does.

use serde_json::Value;

use super::harness::{Server, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Sequential,
    Plain,
    Bitmap,
    IndexOnly,
}

impl Plan {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Bitmap, Self::IndexOnly];
    pub const WITH_HEAP: [Self; 2] = [Self::Plain, Self::Bitmap];

    fn node_type(self) -> &'static str {
        match self {
            Self::Sequential => "Seq Scan",
            Self::Plain => "Index Scan",
            Self::Bitmap => "Bitmap Index Scan",
            Self::IndexOnly => "Index Only Scan",
        }
    }
}

/// A plan's nodes, from the top down.
pub fn nodes(plan: &Value) -> Vec<&Value> {
    let children = plan["Plans"].as_array().into_iter().flatten();
    [plan].into_iter().chain(children.flat_map(nodes)).collect()
}

pub fn searches_index(node: &Value) -> bool {
    node.get("Index Cond").or(node.get("Order By")).is_some()
}

impl Session {
    pub fn prefer(&mut self, plan: Plan) {
        self.run(&format!(
            "SET enable_seqscan = {}; SET enable_bitmapscan = {}; SET enable_indexscan = {};
             SET enable_indexonlyscan = {}; SET enable_sort = {0}",
            plan == Plan::Sequential,
            plan == Plan::Bitmap,
            plan == Plan::Plain || plan == Plan::IndexOnly,
            plan == Plan::IndexOnly,
        ));
    }

    pub fn prefer_nothing(&mut self) {
        self.run(
            "RESET enable_seqscan; RESET enable_bitmapscan; RESET enable_indexscan;
             RESET enable_indexonlyscan; RESET enable_sort",
        );
    }

    #[track_caller]
    pub fn explain(&mut self, options: &str, query: &str) -> Value {
        let text = self.run(&format!("EXPLAIN ({options} FORMAT JSON) {query}")).remove(0);
        serde_json::from_str::<Value>(&text).unwrap()[0]["Plan"].take()
    }

    /// The pages that `query` visits, once the caches are warm.
    pub fn buffers(&mut self, query: &str) -> u64 {
        self.run(query);
        self.buffers_of_one_run(query)
    }

    pub fn buffers_of_one_run(&mut self, query: &str) -> u64 {
        let plan = self.explain("ANALYZE, BUFFERS,", query);
        ["Shared Hit Blocks", "Shared Read Blocks"]
            .map(|name| plan[name].as_u64().unwrap())
            .iter()
            .sum()
    }

    /// The rows of `query` under `plan`, sorted unless the query orders them.
    #[track_caller]
    pub fn answer(&mut self, plan: Plan, query: &str) -> Vec<String> {
        self.prefer(plan);
        let mut rows = self.run(query);
        if !query.contains("ORDER BY") {
            rows.sort();
        }
        rows
    }

    /// Asserts that `query` searches an index by each of `plans`, and gives `expected`.
    #[track_caller]
    pub fn gives(&mut self, query: &str, plans: &[Plan], expected: &[String]) {
        for &plan in plans {
            let found = self.answer(plan, query);
            let explained = self.explain("", query);
            let is_wanted =
                |node: &&Value| node["Node Type"] == plan.node_type() && searches_index(node);
            assert!(
                nodes(&explained).iter().any(is_wanted),
                "{query}\nis not {plan:?}: {explained}"
            );
            let difference = (0..found.len().max(expected.len()))
                .map(|at| (at, found.get(at), expected.get(at)))
                .find(|(_, found, expected)| found != expected);
            assert_eq!(difference, None, "(row, {plan:?}, Sequential) of {query}");
        }
        self.prefer_nothing();
    }

    /// Asserts that each of `plans` gives what a sequential scan does, and returns that.
    #[track_caller]
    pub fn agrees(&mut self, query: &str, plans: &[Plan]) -> Vec<String> {
        let expected = self.answer(Plan::Sequential, query);
        self.gives(query, plans, &expected);
        expected
    }

    /// Runs `work` with the native scan on and then off, and asserts that the scan in question ran.
    pub fn with_both_scans(&mut self, mut work: impl FnMut(&mut Self)) {
        for (switch, counter) in [("on", "gist_scans"), ("off", "gist_core_scans")] {
            self.run(&format!("SET brisk.enable_gist_scan = {switch}"));
            let before = self.counter(counter);
            work(self);
            assert!(self.counter(counter) > before, "{counter} did not rise");
        }
        self.run("RESET brisk.enable_gist_scan");
    }
}

/// By how many megabytes `sql` raises the peak of the connection's private memory.
pub fn growth(server: &Server, setup: &str, sql: &str) -> f64 {
    let mut session = server.connect();
    session.prefer(Plan::Plain);
    session.run(setup);
    let before = session.peak_megabytes();
    session.run(sql);
    session.peak_megabytes() - before
}
