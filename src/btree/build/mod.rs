//! Builds of ordinary B-trees through the shared pipeline. The pages are those that core's build
//! would have written.

mod leaves;
mod records;
mod tree;

use self::leaves::Leaves;
use self::records::Records;
use crate::pg::am::Built;
use crate::pg::heap::Source;
use crate::pg::parallel::{Worker, export_worker};
use crate::{build, settings, stats};

export_worker!(brisk_btree_build_worker => work);

/// `None` leaves the build to core.
pub fn build(source: &Source) -> Option<Built> {
    if !settings::ENABLE_BTREE_BUILD.get()
        || !source.table.is_user_relation()
        || source.table.blocks() == 0 && !settings::EAGER.get()
    {
        return None;
    }
    let records = Records::new(source.index)?;
    let open = |_: &_| Leaves::new(source, &records);
    let built = build::run(source, &records, c"brisk_btree_build_worker", open);
    stats::BTREE_BUILDS.add(1);
    Some(built)
}

fn work(worker: &Worker) {
    build::work(worker, &Records::new(worker.source.index).expect("the leader took this index"));
}
