//! Vector sets, which Redis 8 added. A similarity runs from 0 for opposite to 1 for the same.

use super::ranges::write_lex_range;
use super::vocabulary::*;
use super::{LexRange, RandOptions};

kinds! {
    VAddOptions: vadd,
    VSimOptions: vsim,
    VEmbOptions: vemb,
    VLinksOptions: vlinks,
    VRangeOptions: vrange,
}

commands! {
    /// Gives `element` its vector, and says whether it is new. Vector sets need Redis 8.
    fn vadd(key: impl ToArg, element: impl ToArg, vector: &[f32]) -> bool, VAddOptions
        = "VADD".key(key).with(write_vector, vector).arg(element);
    /// Removes `element`, and says whether it was there.
    fn vrem(key: impl ToArg, element: impl ToArg) -> bool = "VREM".key(key).arg(element);
    /// The elements most like `vector`, the nearest first.
    fn vsim<T>(key: impl ToArg, vector: &[f32]) -> Vec<T>, VSimOptions
        = "VSIM".key(key).with(write_vector, vector);
    /// The elements most like `element`, the nearest first.
    fn vsim_element<T>(key: impl ToArg, element: impl ToArg) -> Vec<T>, VSimOptions
        = "VSIM".key(key).named("ELE", element);
    /// The vector of `element`, as near as its quantization allows.
    fn vemb(key: impl ToArg, element: impl ToArg) -> Option<Vec<f32>>, VEmbOptions
        = "VEMB".key(key).arg(element);
    /// The JSON attributes of `element`.
    fn vgetattr<T>(key: impl ToArg, element: impl ToArg) -> Option<T>
        = "VGETATTR".key(key).arg(element);
    /// Replaces the attributes of `element`, and says whether it exists. Empty text removes them.
    fn vsetattr(key: impl ToArg, element: impl ToArg, json: impl ToArg) -> bool
        = "VSETATTR".key(key).arg(element).arg(json);
    /// Whether `element` is in the set. Redis 8.2.
    fn vismember(key: impl ToArg, element: impl ToArg) -> bool = "VISMEMBER".key(key).arg(element);
    /// The number of elements.
    fn vcard(key: impl ToArg) -> u64 = "VCARD".key(key);
    /// The number of dimensions of a set, which must exist.
    fn vdim(key: impl ToArg) -> u64 = "VDIM".key(key);
    /// The size and settings of a set.
    fn vinfo(key: impl ToArg) -> Option<VectorSetInfo> = "VINFO".key(key);
    /// The neighbours of `element` in each layer of the search graph, from the top.
    fn vlinks<T>(key: impl ToArg, element: impl ToArg) -> Option<Vec<Vec<T>>>, VLinksOptions
        = "VLINKS".key(key).arg(element);
    /// An element at random.
    fn vrandmember<T>(key: impl ToArg) -> Option<T>, RandOptions = "VRANDMEMBER".key(key);
    /// The elements in `range`, in byte order. Redis 8.4.
    fn vrange<T>(key: impl ToArg, range: impl LexRange) -> Vec<T>, VRangeOptions
        = "VRANGE".key(key).with(write_lex_range, range);
}

options! {
    impl[] bool, [VAddOptions] {
        /// Projects every vector of the set onto this many dimensions.
        fn reduce(dimensions: usize)
            = .once(Group::Count).positive("REDUCE", dimensions).hoist(2, 2);
        /// How the set stores its vectors. It must be the same for every element.
        fn quantization(quantization: Quantization) = .once(Group::Mode).arg(quantization);
        /// Gives the element JSON attributes, for `filter`.
        fn attributes(json: impl ToArg) = .named("SETATTR", json);
        /// The most neighbours that an element has in one layer.
        fn links(count: usize) = .positive("M", count);
        /// Looks for the neighbours on another of the server's threads.
        fn threaded() = .word("CAS");
    }
    impl[R] R, [VAddOptions, VSimOptions] {
        /// How many candidates to explore. More is slower and more exact.
        fn effort(candidates: usize) = .positive("EF", candidates);
    }
    impl[R] R, [VSimOptions] {
        /// Gives up to `count` elements rather than 10.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
        /// Only the elements whose similarity is at least one minus `distance`.
        fn within(distance: f64) = .named("EPSILON", distance);
        /// Only the elements whose attributes satisfy `expression`, such as `.year > 2000`.
        fn filter(expression: impl ToArg) = .named("FILTER", expression);
        /// The most candidates to try against the filter. Zero is no limit.
        fn filter_effort(candidates: usize) = .named("FILTER-EF", candidates);
        /// Compares with every element, for an exact answer.
        fn exact() = .word("TRUTH");
        /// Searches on the server's main thread.
        fn unthreaded() = .word("NOTHREAD");
    }
    impl[T: FromReply] Vec<T>, [VSimOptions] {
        /// Gives each element's similarity too.
        fn with_scores() -> Vec<(T, f64)> = .once(Group::Shape).word("WITHSCORES");
        /// Gives each element's similarity and attributes too.
        fn with_attributes<A>() -> Vec<(T, f64, Option<A>)>
            = .once(Group::Shape).word("WITHSCORES").word("WITHATTRIBS") => attributed;
    }
    impl[] Option<Vec<f32>>, [VEmbOptions] {
        /// Gives the vector as the server stores it.
        fn raw() -> Option<RawVector> = .word("RAW");
    }
    impl[T: FromReply] Option<Vec<Vec<T>>>, [VLinksOptions] {
        /// Gives each neighbour's similarity too.
        fn with_scores() -> Option<Vec<Vec<(T, f64)>>> = .once(Group::Shape).word("WITHSCORES");
    }
    impl[R] R, [VRangeOptions] {
        /// Gives at most `count` elements.
        fn count(count: usize) = .once(Group::Count).arg(count);
    }
}

words! {
    /// How a vector set stores each dimension. See [`vadd`](fn@vadd).
    #[non_exhaustive]
    enum Quantization {
        /// In 32 bits.
        None = "NOQUANT",
        /// In 8 bits. This is the default.
        Int8 = "Q8",
        /// In one bit.
        Binary = "BIN",
    }
}

records! {
    /// The reply to [`vinfo`].
    struct VectorSetInfo {
        /// `f32`, `int8` or `bin`.
        quantization: String = "quant-type",
        /// The number of dimensions that are stored.
        dimensions: u64 = "vector-dim",
        /// The number of elements.
        len: u64 = "size",
        /// The highest layer of the search graph.
        max_level: u64 = "max-level",
        /// The most neighbours that an element has in one layer.
        links: Option<u64> = "hnsw-m",
        /// The number of elements that have attributes.
        with_attributes: Option<u64> = "attributes-count",
    }
}

/// A vector as the server stores it. See [`vemb`](fn@vemb).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RawVector {
    /// `f32`, `int8` or `bin`.
    pub quantization: String,
    /// The normalized and quantized dimensions.
    pub data: Bytes,
    /// The length that the vector had.
    pub norm: f64,
    /// The value that 127 stands for, under `int8`.
    pub range: Option<f64>,
}

impl FromReply for RawVector {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let parts = reply.clone().array()?.clamp(3, 4);
        row(reply, parts, |reply| {
            Ok(Self {
                quantization: reply.read()?,
                data: reply.read()?,
                norm: reply.read()?,
                range: if parts == 4 { reply.read()? } else { None },
            })
        })
    }
}

fn write_vector(request: &mut Request, vector: &[f32]) {
    request.require(!vector.is_empty(), "a vector needs at least one dimension");
    request.require(vector.iter().all(|x| x.is_finite()), "a vector must hold finite numbers");
    request.named("FP32", vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Bytes>());
}

/// RESP2 sends triples flat, and RESP3 maps each element to the other two.
fn attributed<T: FromReply, A: FromReply>(
    reply: &mut Reader<'_>,
) -> Result<Vec<(T, f64, Option<A>)>> {
    if reply.peek()? == ReplyKind::Map {
        let found: Vec<(T, (f64, Option<A>))> = reply.read()?;
        return Ok(found.into_iter().map(|(element, rest)| (element, rest.0, rest.1)).collect());
    }
    let len = reply.array()?;
    if len % 3 != 0 {
        return Err(Error::mismatch("triples", format_args!("{len} elements")));
    }
    (0..len / 3).map(|_| Ok((reply.read()?, reply.read()?, reply.read()?))).collect()
}
