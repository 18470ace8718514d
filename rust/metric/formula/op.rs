//! The operations that a formula may use, under NumPy's names and with NumPy's meanings.
//! Truth is 1 and falsehood 0.

use crate::error::{Error, Result};
use crate::simd::*;

#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Columns of the query.
    Query,
    /// Columns of the stored row.
    Row,
    /// One of the four counts of two boolean rows.
    Count,
    Constant,
    /// Works on each value.
    Each(Each),
    /// Combines all values of its argument, first to last.
    Fold(Each),
    /// The running sums of its argument.
    Scan,
    /// The columns of a [`Op::Scan`] that the node lists.
    Take,
    /// Replaces each value by the node's value at that place.
    Lookup,
}

#[derive(Clone, Copy, Debug)]
pub enum Each {
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
    Power,
    CopySign,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Where,
    Negative,
    Absolute,
    Sqrt,
    Log,
    Exp,
    Floor,
    Rint,
    /// The long tail, lane by lane.
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
}

impl Op {
    /// The operation of this name, and the number of its arguments.
    pub fn parse(name: &str) -> Result<(Self, usize)> {
        use Each::*;
        let unary = |each| (Self::Each(each), 1);
        let binary = |each| (Self::Each(each), 2);
        Ok(match name {
            "query" => (Self::Query, 0),
            "row" => (Self::Row, 0),
            "count" => (Self::Count, 0),
            "constant" => (Self::Constant, 0),
            "sum" => (Self::Fold(Add), 1),
            "prod" => (Self::Fold(Multiply), 1),
            "max" => (Self::Fold(Maximum), 1),
            "min" => (Self::Fold(Minimum), 1),
            "cumsum" => (Self::Scan, 1),
            "take" => (Self::Take, 1),
            "lookup" => (Self::Lookup, 1),
            "where" => (Self::Each(Where), 3),
            "add" => binary(Add),
            "subtract" => binary(Subtract),
            "multiply" => binary(Multiply),
            "divide" => binary(Divide),
            "maximum" => binary(Maximum),
            "minimum" => binary(Minimum),
            "power" => binary(Power),
            "copysign" => binary(CopySign),
            "equal" => binary(Equal),
            "not_equal" => binary(NotEqual),
            "less" => binary(Less),
            "less_equal" => binary(LessEqual),
            "arctan2" => binary(Binary(libm::atan2)),
            "hypot" => binary(Binary(libm::hypot)),
            "fmod" => binary(Binary(libm::fmod)),
            "negative" => unary(Negative),
            "absolute" => unary(Absolute),
            "sqrt" => unary(Sqrt),
            "log" => unary(Log),
            "exp" => unary(Exp),
            "floor" => unary(Floor),
            "rint" => unary(Rint),
            "sin" => unary(Unary(libm::sin)),
            "cos" => unary(Unary(libm::cos)),
            "tan" => unary(Unary(libm::tan)),
            "arcsin" => unary(Unary(libm::asin)),
            "arccos" => unary(Unary(libm::acos)),
            "arctan" => unary(Unary(libm::atan)),
            "sinh" => unary(Unary(libm::sinh)),
            "cosh" => unary(Unary(libm::cosh)),
            "tanh" => unary(Unary(libm::tanh)),
            "arcsinh" => unary(Unary(libm::asinh)),
            "arccosh" => unary(Unary(libm::acosh)),
            "arctanh" => unary(Unary(libm::atanh)),
            "log1p" => unary(Unary(libm::log1p)),
            "expm1" => unary(Unary(libm::expm1)),
            "cbrt" => unary(Unary(libm::cbrt)),
            _ => return Err(Error::Invalid(format!("a formula cannot use '{name}'"))),
        })
    }
}

impl Each {
    /// Fills `out`, whole vectors, from arguments at least as long.
    #[inline(always)]
    pub fn apply<S: Backend>(self, simd: S, args: [&[f64]; 3], out: &mut [f64]) {
        let (zero, one) = (splat(simd, 0f64), splat(simd, 1f64));
        let [a, b, c] = args;
        macro_rules! each {
            (|$a:ident, $b:pat_param, $c:pat_param| $value:expr) => {{
                let inputs = a.chunks_exact(8).zip(b.chunks_exact(8)).zip(c.chunks_exact(8));
                for (out, ((a, b), c)) in out.chunks_exact_mut(8).zip(inputs) {
                    let ($a, $b, $c) = (load(simd, a), load(simd, b), load(simd, c));
                    $value.store_slice(out);
                }
            }};
        }
        match self {
            Self::Add => each!(|a, b, _| Self::Add.join(a, b)),
            Self::Multiply => each!(|a, b, _| Self::Multiply.join(a, b)),
            Self::Maximum => each!(|a, b, _| Self::Maximum.join(a, b)),
            Self::Minimum => each!(|a, b, _| Self::Minimum.join(a, b)),
            Self::Subtract => each!(|a, b, _| a - b),
            Self::Divide => each!(|a, b, _| a / b),
            Self::Power => each!(|a, b, _| power(a, b)),
            Self::CopySign => each!(|a, b, _| a.copysign(b)),
            Self::Equal => each!(|a, b, _| a.simd_eq(b).select(one, zero)),
            Self::NotEqual => each!(|a, b, _| a.simd_eq(b).select(zero, one)),
            Self::Less => each!(|a, b, _| a.simd_lt(b).select(one, zero)),
            Self::LessEqual => each!(|a, b, _| a.simd_le(b).select(one, zero)),
            Self::Where => each!(|a, b, c| a.simd_eq(zero).select(c, b)),
            Self::Negative => each!(|a, _, _| -a),
            Self::Absolute => each!(|a, _, _| a.abs()),
            Self::Sqrt => each!(|a, _, _| a.sqrt()),
            Self::Log => each!(|a, _, _| math::ln(a)),
            Self::Exp => each!(|a, _, _| math::exp(a)),
            Self::Floor => each!(|a, _, _| a.floor()),
            Self::Rint => each!(|a, _, _| a.round_ties_even()),
            Self::Unary(function) => out.iter_mut().zip(a).for_each(|(out, &a)| *out = function(a)),
            Self::Binary(function) => {
                out.iter_mut()
                    .zip(a.iter().zip(b))
                    .for_each(|(out, (&a, &b))| *out = function(a, b));
            }
        }
    }

    /// An operation that folds. CPUs differ on NaN and signed zeros in their own maxima.
    #[inline(always)]
    pub fn join<S: Simd>(self, a: f64x8<S>, b: f64x8<S>) -> f64x8<S> {
        match self {
            Self::Multiply => a * b,
            Self::Maximum => (a.simd_gt(b) | a.is_nan()).select(a, b),
            Self::Minimum => (a.simd_lt(b) | a.is_nan()).select(a, b),
            _ => a + b,
        }
    }

    /// What a fold starts from.
    pub fn identity(self) -> f64 {
        match self {
            Self::Multiply => 1.0,
            Self::Maximum => f64::NEG_INFINITY,
            Self::Minimum => f64::INFINITY,
            _ => 0.0,
        }
    }
}

/// The vector power goes through a logarithm, and so misses exact results such as `4^1.5` by a
/// little, which `floor` or `==` would magnify. Those lanes are done again with more care.
#[inline(always)]
fn power<S: Simd>(base: f64x8<S>, exponent: f64x8<S>) -> f64x8<S> {
    /// More than the vector power's error, in units of the last place.
    const ERROR: u64 = 1 << 11;
    /// An exact result is taken to end in this many zero bits.
    const ZEROS: u32 = 24;
    let mut result = math::pow(base, exponent);
    let near_exact =
        ((result.to_bits() + ERROR) & ((1 << ZEROS) - 1)).simd_lt(2 * ERROR).to_bitmask();
    let trivial = (base.simd_eq(0.0) | base.simd_eq(1.0)).to_bitmask();
    let whole = exponent.simd_eq(exponent.floor()).to_bitmask();
    for lane in set_bits(near_exact & !trivial | whole) {
        result[lane] = libm::pow(base[lane], exponent[lane]);
    }
    result
}

/// Fills `out` with the table's values at `places`. Spare lanes may hold any place.
#[inline(always)]
pub fn look_up(table: &[f64], places: &[f64], out: &mut [f64]) {
    for (out, &place) in out.iter_mut().zip(places) {
        *out = table[(place as u32 as usize).min(table.len() - 1)];
    }
}
