//! A merge sort that spends as few comparisons as it can: one for each item of a sorted input, and a
//! few more for each stray. It ends, with every item kept, whatever the comparisons say.

/// After this many items in a row from one side, a merge searches for the end of the streak.
const STREAK: usize = 7;
/// A shorter stretch is lengthened by insertion, which takes fewer comparisons than merging does.
const SHORTEST: usize = 16;

/// Sorts stably, and returns how many ascending stretches there were. `scratch` is at least as long
/// as `items`.
pub(crate) fn sort<T: Copy>(
    items: &mut [T],
    scratch: &mut [T],
    mut less: impl FnMut(T, T) -> bool,
) -> usize {
    // Each stretch on the stack is over half as long again as the next.
    let (mut starts, mut depth) = ([0; 2 * usize::BITS as usize], 0);
    let (mut end, mut stretches) = (0, 0);
    while end < items.len() {
        (starts[depth], depth, stretches) = (end, depth + 1, stretches + 1);
        end += take_stretch(&mut items[end..], &mut less);
        while let [.., left, right] = starts[..depth]
            && (end == items.len() || 2 * (right - left) <= 3 * (end - right))
        {
            merge(&mut items[left..end], right - left, scratch, &mut less);
            depth -= 1;
        }
    }
    stretches
}

/// The length of the first stretch, which is turned round if it descends.
fn take_stretch<T: Copy>(items: &mut [T], less: &mut impl FnMut(T, T) -> bool) -> usize {
    let [first, second, ..] = *items else { return items.len() };
    let descends = less(second, first);
    let length =
        2 + items[1..].windows(2).take_while(|pair| less(pair[1], pair[0]) == descends).count();
    if descends {
        items[..length].reverse();
    }
    let end = length.max(SHORTEST.min(items.len()));
    for next in length..end {
        let place = search(&items[..next], |item| !less(items[next], item));
        items[place..=next].rotate_right(1);
    }
    end
}

fn merge<T: Copy>(
    items: &mut [T],
    middle: usize,
    scratch: &mut [T],
    less: &mut impl FnMut(T, T) -> bool,
) {
    scratch[..middle].copy_from_slice(&items[..middle]);
    let (mut left, mut right, mut streaks) = (&scratch[..middle], middle, (0, 0));
    while !left.is_empty() && right < items.len() {
        let to = right - left.len();
        if streaks.0 >= STREAK {
            let count = gallop(left, |item| !less(items[right], item));
            items[to..to + count].copy_from_slice(&left[..count]);
            (left, streaks) = (&left[count..], (0, 0));
        } else if streaks.1 >= STREAK {
            let count = gallop(&items[right..], |item| less(item, left[0]));
            items.copy_within(right..right + count, to);
            (right, streaks) = (right + count, (0, 0));
        } else if less(items[right], left[0]) {
            items[to] = items[right];
            (right, streaks) = (right + 1, (0, streaks.1 + 1));
        } else {
            items[to] = left[0];
            (left, streaks) = (&left[1..], (streaks.0 + 1, 0));
        }
    }
    items[right - left.len()..right].copy_from_slice(left);
}

/// How many leading items pass `test`, in twice the logarithm of that many tests.
pub(crate) fn gallop<T: Copy>(items: &[T], mut test: impl FnMut(T) -> bool) -> usize {
    let (mut passed, mut step) = (0, 1);
    while items.get(passed + step - 1).is_some_and(|&item| test(item)) {
        (passed, step) = (passed + step, 2 * step);
    }
    let end = items.len().min(passed + step - 1);
    passed + search(&items[passed..end], test)
}

/// As the standard `partition_point`, which spends one test more to spare a branch.
fn search<T: Copy>(items: &[T], mut test: impl FnMut(T) -> bool) -> usize {
    let (mut low, mut high) = (0, items.len());
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if test(items[middle]) { (middle + 1, high) } else { (low, middle) };
    }
    low
}
