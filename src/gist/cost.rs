//! Cost estimates.
//!
//! Core assumes that a GiST scan reads only the tuples that match. Ours knows that the index is
//! laid out by its columns in order: a condition on a later column saves little until the earlier
//! ones are narrowed to stretches that are longer than a page.

use brisk_keys::Family;

use crate::opclass::Column;
use crate::pg::plan::index_path::{Costs, IndexPath};
use crate::pg::plan::rel::unit_costs;
use crate::settings;

/// The work on one page of a descent, in operator calls. The planner charges a B-tree 50, so of
/// two indexes that do the same job it prefers the B-tree, which is a little quicker.
const PAGE_OPERATORS: f64 = 60.0;
/// The planner's discount on the first column's correlation when there are more columns.
const MULTI_COLUMN_CORRELATION: f64 = 0.75;
/// Core prices its GiST below a B-tree, though it is several times slower. So where the table has
/// one on the same columns, we bid under it.
const TWIN_DISCOUNT: f64 = 0.95;

pub fn estimate(path: &IndexPath) -> Costs {
    let Some(columns) = path
        .with_index(Column::all_of_index)
        .flatten()
        .filter(|_| settings::ENABLE_GIST_SCAN.get())
    else {
        return path.core_gist();
    };
    let (tuples, pages) = (path.tuples().max(1.0), path.pages().max(1.0));
    let mut generic = path.generic(None);
    let visited = visited(path, &columns, tuples, pages);
    if visited > 1.01 * generic.costs.selectivity * tuples {
        generic = path.generic(Some((visited / generic.searches).max(1.0)));
    }

    let mut costs = generic.costs;
    let levels = 1.0 + pages.log((tuples / pages).max(2.0)).ceil();
    let descent = (tuples.log2().ceil() + levels * PAGE_OPERATORS) * unit_costs().operator;
    costs.startup += descent;
    // The elements of an array share one pass, which reads no page twice.
    costs.total += descent * generic.searches.min(pages);
    if columns[0].domain.family == Family::Scalar {
        let discount = if columns.len() > 1 { MULTI_COLUMN_CORRELATION } else { 1.0 };
        costs.correlation = path.statistics(0).correlation * discount;
    }
    if path.has_stock_twin() {
        let stock = path.core_gist();
        costs.startup = costs.startup.min(stock.startup * TWIN_DISCOUNT);
        costs.total = costs.total.min(stock.total * TWIN_DISCOUNT);
    }
    costs
}

/// How many tuples lie on the stretches of leaves that the scan reads.
fn visited(path: &IndexPath, columns: &[Column], tuples: f64, pages: f64) -> f64 {
    let selectivities: Vec<_> = (0..columns.len()).map(|column| path.selectivity(column)).collect();
    let used = selectivities.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let (mut stretches, mut length, mut least) = (1.0, tuples, tuples);
    for (number, selectivity) in selectivities[..used].iter().enumerate() {
        let selectivity = selectivity.unwrap_or(1.0);
        // If this were the last column to help. Each further stretch starts on a page of its own.
        least = least.min(stretches * length * selectivity + (stretches - 1.0) * tuples / pages);
        if number + 1 < used {
            // The next column is in order only within one value of this one, or one slab of ranges.
            let groups = match columns[number].domain.family {
                Family::Scalar => path.statistics(number).distinct,
                _ => pages.sqrt(),
            };
            let matching = (groups.min(length) * selectivity).max(1.0);
            (stretches, length) = (stretches * matching, length * selectivity / matching);
        }
    }
    least
}
