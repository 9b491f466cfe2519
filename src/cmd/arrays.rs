//! Sparse arrays, which Redis 8.8 added. An index that holds no value reads as `None`.

use std::ops::RangeBounds;

use super::ranges::write_index_range;
use super::vocabulary::*;

kinds!(ArScanOptions: arscan, ArGrepOptions: argrep, ArLastOptions: arlastitems);

commands! {
    /// The value at `index`. Arrays need Redis 8.8.
    fn arget<T>(key: impl ToArg, index: u64) -> Option<T> = "ARGET".key(key).arg(index);
    /// The value at each index.
    fn armget<T>(key: impl ToArg, indices: impl IntoIterator<Item = u64>) -> Vec<Option<T>>
        = "ARMGET".key(key).list(indices).or(EMPTY);
    /// The value at each index of a range.
    fn argetrange<T>(key: impl ToArg, range: impl RangeBounds<u64>) -> Vec<Option<T>>
        = "ARGETRANGE".key(key).with(write_indices, range).or(EMPTY);
    /// The values that are in a range, each after its index.
    fn arscan<T>(key: impl ToArg, range: impl RangeBounds<u64>) -> Vec<(u64, T)>, ArScanOptions
        = "ARSCAN".key(key).with(write_indices, range).or(EMPTY);
    /// The indices in a range whose values pass any of `tests`.
    fn argrep(
        key: impl ToArg,
        range: impl RangeBounds<u64>,
        tests: impl IntoIterator<Item = (TextTest, impl ToArg)>,
    ) -> Vec<u64>, ArGrepOptions
        = "ARGREP".key(key).with(write_indices, range).pairs(tests).or(EMPTY);
    /// Stores `values` from `index` on, and gives the number of places that were empty.
    fn arset(key: impl ToArg, index: u64, values: impl ToArgs) -> u64
        = "ARSET".key(key).arg(index).list(values).or(ZERO);
    /// Stores each value at its index, and gives the number of places that were empty.
    fn armset(key: impl ToArg, values: impl IntoIterator<Item = (u64, impl ToArg)>) -> u64
        = "ARMSET".key(key).pairs(values).or(ZERO);
    /// Empties each index, and gives the number that held a value.
    fn ardel(key: impl ToArg, indices: impl IntoIterator<Item = u64>) -> u64
        = "ARDEL".key(key).list(indices).or(ZERO);
    /// Empties each range, and gives the number of values that it held.
    fn ardelrange(key: impl ToArg, ranges: impl IntoIterator<Item = impl RangeBounds<u64>>) -> u64
        = "ARDELRANGE".key(key).each(ranges, write_index_range).or(ZERO);

    /// Stores `values` at the array's cursor, and gives the last index used.
    fn arinsert(key: impl ToArg, values: impl ToArgs) -> u64 = "ARINSERT".key(key).list(values);
    /// Like `arinsert`, in a ring of `size` places.
    fn arring(key: impl ToArg, size: u64, values: impl ToArgs) -> u64
        = "ARRING".key(key).arg(size).list(values);
    /// The index at the cursor, unless the indices have run out.
    fn arnext(key: impl ToArg) -> Option<u64> = "ARNEXT".key(key);
    /// Moves the cursor, and says whether the array exists.
    fn arseek(key: impl ToArg, index: u64) -> bool = "ARSEEK".key(key).arg(index);
    /// The last `count` values before the cursor, oldest first.
    fn arlastitems<T>(key: impl ToArg, count: usize) -> Vec<Option<T>>, ArLastOptions
        = "ARLASTITEMS".key(key).arg(count);

    /// One more than the greatest index that holds a value.
    fn arlen(key: impl ToArg) -> u64 = "ARLEN".key(key);
    /// The number of values.
    fn arcount(key: impl ToArg) -> u64 = "ARCOUNT".key(key);
    /// Folds the numbers in a range into one, if there are any.
    fn arop<T>(key: impl ToArg, range: impl RangeBounds<u64>, fold: Fold) -> Option<T>
        = "AROP".key(key).with(write_indices, range).arg(fold).or(NIL);
    /// The number of values in a range.
    fn arop_used(key: impl ToArg, range: impl RangeBounds<u64>) -> u64
        = "AROP".key(key).with(write_indices, range).word("USED").or(ZERO);
    /// The number of values in a range that equal `value`.
    fn arop_match(key: impl ToArg, range: impl RangeBounds<u64>, value: impl ToArg) -> u64
        = "AROP".key(key).with(write_indices, range).named("MATCH", value).or(ZERO);
    /// The size and layout of an array, which must exist.
    fn arinfo(key: impl ToArg) -> ArrayInfo = "ARINFO".key(key);
    /// Like `arinfo`, with statistics that take a pass over the array.
    fn arinfo_full(key: impl ToArg) -> Value = "ARINFO".key(key).word("FULL");
}

options! {
    impl[R] R, [ArScanOptions, ArGrepOptions] {
        /// Stops after `count` results.
        fn limit(count: usize) = .once(Group::Count).positive("LIMIT", count);
    }
    impl[R] R, [ArGrepOptions] {
        /// A value must pass all of the tests.
        fn match_all() = .word("AND");
        /// Ignores letter case.
        fn ignore_case() = .word("NOCASE");
    }
    impl[] Vec<u64>, [ArGrepOptions] {
        /// Gives each value after its index.
        fn with_values<T>() -> Vec<(u64, T)> = .word("WITHVALUES");
    }
    impl[R] R, [ArLastOptions] {
        /// Puts the newest first.
        fn rev() = .once(Group::Order).word("REV");
    }
}

words! {
    /// How [`argrep`] compares a value with a text.
    #[non_exhaustive]
    enum TextTest {
        /// The value is the text.
        Equals = "EXACT",
        /// The value contains the text.
        Contains = "MATCH",
        /// The text is a glob that the value matches.
        Glob = "GLOB",
        /// The text is a regular expression that the value matches.
        Regex = "RE",
    }

    /// How [`arop`] makes one number of many.
    #[non_exhaustive]
    enum Fold {
        /// Their sum.
        Sum = "SUM",
        /// The least.
        Min = "MIN",
        /// The greatest.
        Max = "MAX",
        /// Bitwise and.
        And = "AND",
        /// Bitwise or.
        Or = "OR",
        /// Bitwise exclusive or.
        Xor = "XOR",
    }
}

records! {
    /// The reply to [`arinfo`].
    struct ArrayInfo {
        /// The number of values.
        count: u64 = "count",
        /// One more than the greatest index that holds a value.
        len: u64 = "len",
        /// The index at the cursor.
        next_index: u64 = "next-insert-index",
        /// The number of slices in which the values are kept.
        slices: u64 = "slices",
        /// The number of indices that a slice covers.
        slice_size: u64 = "slice-size",
    }
}

fn write_indices(request: &mut Request, range: impl RangeBounds<u64>) {
    request.each([range], write_index_range);
}
