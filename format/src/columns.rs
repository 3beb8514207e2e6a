//! Tables of integers, stored column by column so that they compress well and decode fast.

use bincode::{Decode, Encode};

use self::Transform::{Delta, Fresh, Plain};
use crate::payload::{Input, Output};
use crate::varints::{read_varints, write_varints};
use crate::{Error, limits};

/// How a column's values are made small before they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Transform {
    Plain,
    /// The difference from the row before, for values that rise slowly.
    Delta,
    /// For ids that are assigned in order of first use. The next new id, which is one above the largest so far, is
    /// stored as zero. Smaller values are stored plus one, and larger values unchanged.
    Fresh,
}

/// Describes one column. Each value is `base + step * n`, and the body holds the transformed `n`s as varints.
#[derive(Encode, Decode)]
struct Head {
    id: u8,
    transform: Transform,
    base: u64,
    /// Zero if all values equal `base`. The body is then empty.
    step: u64,
    /// The length of the body, which is the column's encoded values.
    bytes: u32,
}

pub struct ColumnWriter<'a, T> {
    rows: &'a [T],
    heads: Vec<Head>,
    bodies: Vec<Vec<u8>>,
}

impl<'a, T> ColumnWriter<'a, T> {
    pub fn new(rows: &'a [T]) -> Self {
        Self { rows, heads: Vec::new(), bodies: Vec::new() }
    }

    pub fn column(mut self, id: u8, transform: Transform, value: impl FnMut(&T) -> u64) -> Self {
        let values: Vec<u64> = self.rows.iter().map(value).collect();
        let is_constant = values.iter().fold(0, |differences, value| differences | (value ^ values[0])) == 0;
        let (base, step, body) = if is_constant {
            (values.first().copied().unwrap_or(0), 0, Vec::new())
        } else {
            encode_body(values, transform)
        };
        if base == 0 && step == 0 {
            return self;
        }
        self.heads.push(Head { id, transform, base, step, bytes: body.len() as u32 });
        self.bodies.push(body);
        self
    }

    /// Like `column`, for a column that is usually all zeros. It checks for that first, which is quicker.
    pub fn mostly_zero_column(self, id: u8, transform: Transform, value: impl Fn(&T) -> u64) -> Self {
        if self.rows.iter().all(|row| value(row) == 0) { self } else { self.column(id, transform, value) }
    }

    pub fn write(self, out: &mut Output) -> Result<(), Error> {
        Error::check(self.rows.len(), limits::CHUNK_ROWS, "rows in a chunk")?;
        out.record(&(self.rows.len() as u32, self.heads))?;
        self.bodies.iter().for_each(|body| out.section(body));
        Ok(())
    }
}

/// Returns the column's base, step and body. The values must not all be equal.
fn encode_body(mut values: Vec<u64>, transform: Transform) -> (u64, u64, Vec<u8>) {
    let base = values.iter().copied().min().unwrap_or(0);
    values.iter_mut().for_each(|value| *value -= base);
    // Division is slow, and most columns have a step of 1.
    let step = values.iter().try_fold(0, |step, value| Some(gcd(*value, step)).filter(|step| *step != 1));
    if let Some(step) = step {
        values.iter_mut().for_each(|value| *value /= step);
    }
    let mut state = 0;
    values.iter_mut().for_each(|value| *value = transform.apply(*value, &mut state));
    (base, step.unwrap_or(1), write_varints(&values))
}

pub struct ColumnReader<'a> {
    rows: usize,
    columns: Vec<(Head, &'a [u8])>,
}

impl<'a> ColumnReader<'a> {
    pub fn read(input: &mut Input<'a>) -> Result<Self, Error> {
        let (rows, heads): (u32, Vec<Head>) = input.record()?;
        Error::check(rows as usize, limits::CHUNK_ROWS, "rows in a chunk")?;
        let columns = heads.into_iter().map(|head| input.bytes(head.bytes as usize).map(|body| (head, body)));
        Ok(Self { rows: rows as usize, columns: columns.collect::<Result<_, _>>()? })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// A column that is absent holds zeros.
    pub fn column(&self, id: u8) -> Result<Vec<u64>, Error> {
        let Some((head, body)) = self.columns.iter().find(|(head, _)| head.id == id) else {
            return Ok(vec![0; self.rows]);
        };
        let Head { transform, base, step, .. } = *head;
        if step == 0 {
            return Ok(vec![base; self.rows]);
        }
        let scaled = move |units: u64| base.wrapping_add(units.wrapping_mul(step));
        let mut state = 0;
        // Each transform gets a loop of its own, without a `match` in it.
        let values = match transform {
            Plain => read_varints(body, self.rows, scaled),
            Delta => read_varints(body, self.rows, move |stored| scaled(Delta.undo(stored, &mut state))),
            Fresh => read_varints(body, self.rows, move |stored| scaled(Fresh.undo(stored, &mut state))),
        };
        values.ok_or_else(|| Error::malformed("a column is too short"))
    }

    /// Like `column`, but an absent column gives an empty vector, which avoids allocating zeros.
    pub fn mostly_zero_column(&self, id: u8) -> Result<Vec<u64>, Error> {
        if self.columns.iter().any(|(head, _)| head.id == id) { self.column(id) } else { Ok(Vec::new()) }
    }

    /// Like `column`, for values that must fit 32 bits.
    pub fn u32_column(&self, id: u8) -> Result<Vec<u32>, Error> {
        let values = self.column(id)?;
        if values.iter().fold(0, |all, value| all | value) > u32::MAX.into() {
            return Err(Error::malformed("an id does not fit 32 bits"));
        }
        Ok(values.into_iter().map(|value| value as u32).collect())
    }
}

impl Transform {
    /// `state` starts at zero. It holds the previous value for `Delta`, and the largest value so far for `Fresh`.
    fn apply(self, value: u64, state: &mut u64) -> u64 {
        match self {
            Self::Plain => value,
            Self::Delta => {
                let delta = value.wrapping_sub(std::mem::replace(state, value)) as i64;
                // Zigzag encoding, which keeps small negative differences small.
                ((delta << 1) ^ (delta >> 63)) as u64
            }
            Self::Fresh => {
                let fresh = state.wrapping_add(1);
                *state = value.max(*state);
                if value == fresh { 0 } else { value + u64::from(value < fresh) }
            }
        }
    }

    fn undo(self, stored: u64, state: &mut u64) -> u64 {
        match self {
            Self::Plain => stored,
            Self::Delta => {
                *state = state.wrapping_add((stored >> 1) ^ (stored & 1).wrapping_neg());
                *state
            }
            Self::Fresh => {
                let fresh = state.wrapping_add(1);
                let value = if stored == 0 { fresh } else { stored - u64::from(stored <= fresh) };
                *state = value.max(*state);
                value
            }
        }
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
