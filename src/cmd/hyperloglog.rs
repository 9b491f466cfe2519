//! Estimates of how many different elements there have been.

use super::vocabulary::*;

commands! {
    /// Counts `elements` in, and says whether the estimate may have changed.
    fn pfadd(key: impl ToArg, elements: impl ToArgs) -> bool = "PFADD".key(key).rest(elements);
    /// The estimate for all of `keys` together.
    fn pfcount(keys: impl ToArgs) -> u64 = "PFCOUNT".key_list(keys).or(ZERO);
    /// Counts into `destination` what `keys` have counted.
    fn pfmerge(destination: impl ToArg, keys: impl ToArgs) -> ()
        = "PFMERGE".key(destination).any_keys(keys);
}
