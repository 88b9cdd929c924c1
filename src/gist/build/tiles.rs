//! Divides rectangles into groups that are compact, and overlap little.
//!
//! They are halved again and again across their longer side, unless they would straddle that cut. Those that
//! would stretch their group far are then set aside, if that spares a search more pages than their own cost it.

/// The least x and y, and then the greatest.
pub type Rectangle = [f64; 4];

/// Stands for infinity. Sums of such coordinates are still finite.
pub const FAR: f64 = 1e150;
/// Stands for NaN and NULL. The middle of this and any other coordinate is far beyond infinity.
pub const NOWHERE: f64 = 8.0 * FAR;

/// The spread of a group is judged by about this many of its rectangles.
const SAMPLE: usize = 256;
/// Rectangles straddle a cut too often if their size is this share of their group's side.
const STRADDLING: f64 = 0.25;
/// One axis may be this many times as long as the other before that suggests another unit.
const SAME_UNIT: f64 = 4.0;
/// The sizes past which rectangles may be set aside, in sides of their group.
const LIMITS: [f64; 5] = [0.5, 1.0, 2.0, 4.0, f64::INFINITY];
/// The pages that each search reads for those: one of theirs, and often another above it.
const ASIDE_COST: f64 = 1.5;

#[derive(Clone, Copy)]
pub struct Item<T> {
    centre: [f64; 2],
    size: [f64; 2],
    /// The first of the limits that it is within.
    class: u8,
    pub name: T,
}

impl<T> Item<T> {
    /// No coordinate is beyond [`FAR`], except for [`NOWHERE`].
    #[inline]
    pub fn new([left, bottom, right, top]: Rectangle, name: T) -> Self {
        let centre = [left.midpoint(right), bottom.midpoint(top)];
        Self { centre, size: [(right - left).abs(), (top - bottom).abs()], class: 0, name }
    }

    /// One for an infinite rectangle, which among others would decide how they are divided. Two for one with
    /// NaN, which would hide them from every search.
    pub fn remoteness(&self) -> usize {
        let is_far = self.centre.iter().chain(&self.size).any(|it| it.abs() >= FAR);
        usize::from(is_far) + usize::from(self.centre.iter().any(|&it| it > 2.0 * FAR))
    }
}

/// How many units of x are worth one of y. The axes are taken to have different units, such as a time and a
/// reading, only as far as both their magnitudes and their extents say so.
pub fn aspect<T>(items: &[Item<T>]) -> f64 {
    let [x, y] = [0, 1].map(|axis| {
        // The quartiles leave out NULLs, and other strays.
        let mut centres = Vec::from_iter(sample(items).map(|item| item.centre[axis]));
        centres.sort_unstable_by(f64::total_cmp);
        let (low, high) = (centres[centres.len() / 4], centres[centres.len() * 3 / 4]);
        [low.abs().max(high.abs()), high - low].map(|it| it.max(f64::MIN_POSITIVE.sqrt()))
    });
    let excess = |a: [f64; 2], b: [f64; 2]| ((a[0] / b[0]).min(a[1] / b[1]) / SAME_UNIT).max(1.0);
    excess(x, y) / excess(y, x)
}

fn sample<T>(items: &[Item<T>]) -> impl ExactSizeIterator<Item = &Item<T>> {
    items.iter().step_by(1 + items.len() / SAMPLE)
}

/// Makes so many groups, of which there are no more than items, and tries to make each `aspect` times as
/// wide as it is high. `take` gets the items of each that stay, if any, and those that are set aside.
pub fn divide<T>(
    items: &mut [Item<T>],
    groups: usize,
    aspect: f64,
    may_set_aside: bool,
    mut take: impl FnMut(&[Item<T>], &[Item<T>]),
) {
    let mut parts = Vec::with_capacity(groups);
    halve(items, groups, aspect, &mut parts);
    let mut costs = [ASIDE_COST * groups as f64; LIMITS.len()];
    costs[LIMITS.len() - 1] = 0.0;
    for part in parts.iter_mut().filter(|_| may_set_aside && groups > 1) {
        // Outside these groups, we do not know where the searches are.
        costs.iter_mut().zip(classify(part)).for_each(|(sum, it)| *sum += it.min(groups as f64));
    }
    let limit = (0..LIMITS.len()).rev().min_by(|&a, &b| costs[a].total_cmp(&costs[b])).unwrap_or(0);
    for part in parts {
        if limit + 1 < LIMITS.len() {
            part.sort_unstable_by_key(|item| item.class);
        }
        let (kept, aside) =
            part.split_at(part.partition_point(|it| usize::from(it.class) <= limit));
        take(kept, aside);
    }
}

fn halve<'a, T>(
    items: &'a mut [Item<T>],
    groups: usize,
    aspect: f64,
    parts: &mut Vec<&'a mut [Item<T>]>,
) {
    if groups == 1 {
        return parts.push(items);
    }
    let mean = |of: &dyn Fn(&Item<T>) -> f64| {
        sample(items).map(of).sum::<f64>() / sample(items).len() as f64
    };
    // The side that evenly spread centres would have, which a few strays change little.
    let sides = [0, 1].map(|axis| {
        let middle = mean(&|item| item.centre[axis]);
        4.0 * mean(&|item| (item.centre[axis] - middle).abs())
    });
    let straddling = |axis: usize| match sides[axis] > 0.0 {
        true => mean(&|item| (item.size[axis] / sides[axis]).min(1.0)),
        false => 1.0,
    };
    let longer = usize::from(sides[1] * aspect > sides[0]);
    let is_poor = straddling(longer) > STRADDLING && straddling(longer) > straddling(1 - longer);
    let (axis, middle) = (longer ^ usize::from(is_poor), items.len() * (groups / 2) / groups);
    items.select_nth_unstable_by(middle, |a, b| a.centre[axis].total_cmp(&b.centre[axis]));
    let (left, right) = items.split_at_mut(middle);
    halve(left, groups / 2, aspect, parts);
    halve(right, groups - groups / 2, aspect, parts);
}

/// Gives each item its class. Returns, for each limit, how many groups like this one the outline of the items
/// within that limit would cover.
fn classify<T>(items: &mut [Item<T>]) -> [f64; LIMITS.len()] {
    const NOTHING: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);
    let join = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
    let sides = [0, 1].map(|axis| {
        let centres = items.iter().map(|item| (item.centre[axis], item.centre[axis]));
        let (least, most) = centres.fold(NOTHING, join);
        let mut sizes = Vec::from_iter(items.iter().map(|item| item.size[axis]));
        let usual = *sizes.select_nth_unstable_by(items.len() / 2, f64::total_cmp).1;
        (most - least + usual).max(f64::MIN_POSITIVE)
    });
    let mut outlines = [[NOTHING; 2]; LIMITS.len()];
    for Item { centre, size, class, .. } in items {
        let stretch = (size[0] / sides[0]).max(size[1] / sides[1]);
        *class = LIMITS.iter().filter(|&&limit| stretch > limit).count() as u8;
        for (axis, ends) in outlines[usize::from(*class)].iter_mut().enumerate() {
            *ends = join(*ends, (centre[axis] - size[axis] / 2.0, centre[axis] + size[axis] / 2.0));
        }
    }
    let mut outline = [NOTHING; 2];
    outlines.map(|own| {
        outline = [0, 1].map(|axis| join(outline[axis], own[axis]));
        [0, 1]
            .map(|axis| ((outline[axis].1 - outline[axis].0) / sides[axis]).max(1.0))
            .iter()
            .product()
    })
}
