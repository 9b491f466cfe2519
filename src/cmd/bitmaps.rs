//! Strings as arrays of bits. A range includes both ends, and negative offsets count from the end.

use super::vocabulary::*;

kinds! {
    BitCountOptions: bitcount,
    BitPosOptions: bitpos,
    BitFieldOptions: bitfield,
    BitFieldRoOptions: bitfield_ro,
}

commands! {
    /// The bit at `offset`.
    fn getbit(key: impl ToArg, offset: u64) -> bool = "GETBIT".key(key).arg(offset);
    /// Sets the bit at `offset`, and gives what it was.
    fn setbit(key: impl ToArg, offset: u64, bit: bool) -> bool
        = "SETBIT".key(key).arg(offset).arg(bit);
    /// The number of bits that are set.
    fn bitcount(key: impl ToArg) -> u64, BitCountOptions = "BITCOUNT".key(key);
    /// The offset of the first bit that equals `bit`.
    fn bitpos(key: impl ToArg, bit: bool) -> Option<u64>, BitPosOptions
        = "BITPOS".key(key).arg(bit) => |reply| Ok(reply.read::<i64>()?.try_into().ok());
    /// Stores the result of `operation` on `keys`, and gives its length in bytes.
    fn bitop(operation: BitOp, destination: impl ToArg, keys: impl ToArgs) -> u64
        = "BITOP".arg(operation).key(destination).key_list(keys);
    /// Runs the operations that its options add, on integers packed into a string. Each gives one
    /// element of the reply, which is `None` where [`Overflow::Fail`] stopped it.
    fn bitfield(key: impl ToArg) -> Vec<Option<i64>>, BitFieldOptions = "BITFIELD".key(key);
    /// Like `bitfield`, with only `get`, as a read.
    fn bitfield_ro(key: impl ToArg) -> Vec<i64>, BitFieldRoOptions = "BITFIELD_RO".key(key);
}

options! {
    impl[R] R, [BitCountOptions, BitPosOptions] {
        /// Looks only at the bytes from `start` to `end`.
        fn bytes(start: i64, end: i64) = .once(Group::Range).arg(start).arg(end);
        /// Looks only at the bits from `start` to `end`. Redis 7.
        fn bits(start: i64, end: i64) = .once(Group::Range).arg(start).arg(end).word("BIT");
    }
    impl[R] R, [BitPosOptions] {
        /// Looks from byte `start` on, and takes the string to go on with clear bits.
        fn starting_at_byte(start: i64) = .once(Group::Range).arg(start);
    }
    impl[R] R, [BitFieldOptions, BitFieldRoOptions] {
        /// Reads the integer that starts at bit `offset`.
        fn get(int: BitInt, offset: u64) = .named("GET", int).arg(offset);
    }
    impl[R] R, [BitFieldOptions] {
        /// Writes the integer that starts at bit `offset`, and gives what it was. A value that
        /// does not fit is refused, unless an earlier `overflow` says what to do with it.
        fn set(int: BitInt, offset: u64, value: i64)
            = .named("SET", int).arg(offset).with(write_bit_field_value, (int, value));
        /// Adds to the integer that starts at bit `offset`, and gives the new value.
        fn incrby(int: BitInt, offset: u64, amount: i64)
            = .named("INCRBY", int).arg(offset).arg(amount);
        /// What the operations after this do with a result that does not fit.
        fn overflow(overflow: Overflow) = .note(Group::Overflow).named("OVERFLOW", overflow);
    }
}

words! {
    /// How [`bitop`] combines bits. Those after `Not` need Redis 8.2.
    #[non_exhaustive]
    enum BitOp {
        /// Set in every key.
        And = "AND",
        /// Set in any key.
        Or = "OR",
        /// Set in an odd number of keys.
        Xor = "XOR",
        /// Clear in the only key.
        Not = "NOT",
        /// Set in the first key and in no other.
        Diff = "DIFF",
        /// Clear in the first key and set in another.
        Diff1 = "DIFF1",
        /// Set in the first key and in another.
        AndOr = "ANDOR",
        /// Set in exactly one key.
        One = "ONE",
    }

    /// What [`bitfield`] does with a result that does not fit.
    enum Overflow {
        /// Wraps round. This is the default for `incrby`.
        Wrap = "WRAP",
        /// Stops at the least or greatest value.
        Saturate = "SAT",
        /// Changes nothing.
        Fail = "FAIL",
    }
}

/// The type of an integer in a [`bitfield`], with its width in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BitInt {
    /// Up to 64 bits.
    Signed(u8),
    /// Up to 63 bits.
    Unsigned(u8),
}

fn write_bit_field_value(request: &mut Request, (int, value): (BitInt, i64)) {
    let fits = match int {
        BitInt::Signed(bits) => {
            let magnitude = if value < 0 { !value } else { value };
            i64::BITS - magnitude.leading_zeros() < bits.into()
        }
        BitInt::Unsigned(bits) => i64::BITS - value.leading_zeros() <= bits.into(),
    };
    request.require(
        fits || request.has(Group::Overflow),
        "the value does not fit its bit field; choose what happens to it with `overflow`",
    );
    request.arg(value);
}

impl ToArg for BitInt {
    fn write_arg(&self, out: ArgWriter<'_>) {
        match self {
            Self::Signed(bits) => out.display(format_args!("i{bits}")),
            Self::Unsigned(bits) => out.display(format_args!("u{bits}")),
        }
    }
}
