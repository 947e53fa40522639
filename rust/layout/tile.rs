//! A few instances: scanning their blocks, and storing their results.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::{Block, Job, Labels, Output, State};
use crate::Stop;
use crate::simd::{Mask, Real, Vector};
use crate::team::Team;

pub struct Tile<'a, V: Vector> {
    pub job: &'a Job<'a>,
    block: Block<'a, V>,
    instances: usize,
    /// The set of outputs to compute.
    wanted: u32,
    /// Whether only results that are NaN are to be replaced.
    mending: bool,
    /// Who shares the blocks of each tile, if rows are so long that this is needed.
    team: Option<&'a Team<'a>>,
    /// A bit for each instance that some kernel could not vouch for.
    doubts: u64,
}

impl<'a, V: Vector> Tile<'a, V> {
    /// # Safety
    /// The job describes readable arrays and writable sinks, for as long as the tile lives. No two
    /// threads select the same instance.
    pub unsafe fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by this function's contract.
        let block = unsafe { Block::new(job)? };
        Ok(Tile {
            job,
            block,
            instances: job.instances(),
            wanted: 0,
            mending: false,
            team,
            doubts: 0,
        })
    }

    /// The most instances that can be selected.
    pub fn capacity(&self) -> usize {
        self.block.plan.instances
    }

    /// Turns to as many of the `upcoming` instances as fit, to compute the set of outputs `wanted`.
    #[inline(always)]
    pub fn select_run(&mut self, upcoming: Range<usize>, wanted: u32) {
        assert!(upcoming.start < upcoming.end && upcoming.end <= self.instances);
        let run = upcoming.start..upcoming.end.min(upcoming.start + self.capacity());
        self.block.selection.set_run(self.job, run, self.block.plan.instances);
        self.block.forget();
        (self.wanted, self.mending, self.doubts) = (wanted, false, 0);
    }

    /// Turns to the instances `numbers`, to replace those `wanted` results that are NaN.
    ///
    /// # Safety
    /// The instances were selected before, and those results written.
    pub unsafe fn revisit(&mut self, numbers: &[usize], wanted: u32) {
        self.block.selection.set_scattered(self.job, numbers, self.block.plan.instances);
        self.block.forget();
        (self.wanted, self.mending, self.doubts) = (wanted, true, 0);
    }

    /// The first block, with nothing read yet.
    #[inline(always)]
    pub fn first_block(&mut self) -> &mut Block<'a, V> {
        self.block.turn_to(0);
        &mut self.block
    }

    /// Whether any of `outputs` is wanted.
    #[inline(always)]
    pub fn wants(&self, outputs: &[Output]) -> bool {
        outputs.iter().any(|&output| self.wanted >> output as u32 & 1 == 1)
    }

    /// Whether one block holds all the classes.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        self.block.whole
    }

    #[inline(always)]
    pub fn weights(&self) -> &[V::Real] {
        &self.block.weights
    }

    /// [`Tile::stream`] with all members read.
    #[inline(always)]
    pub fn scan<S: State>(
        &mut self,
        state: &mut S,
        map: impl Fn(&mut Block<'a, V>, &mut S) + Sync,
        merge: impl Fn(&mut S, &S) + Sync,
    ) -> Result<(), Stop> {
        self.stream(
            state,
            #[inline(always)]
            |block, state| {
                block.load(block.weights.len());
                map(block, state);
            },
            merge,
        )
    }

    /// Leaves in `state` what `map` makes of the one block, or else the `merge` of what it makes of
    /// each. `merge` gets the earlier classes first.
    #[inline(always)]
    pub fn stream<S: State>(
        &mut self,
        state: &mut S,
        map: impl Fn(&mut Block<'a, V>, &mut S) + Sync,
        merge: impl Fn(&mut S, &S) + Sync,
    ) -> Result<(), Stop> {
        let map = |block: &mut Block<'a, V>, state: &mut S| {
            V::enter(
                #[inline(always)]
                || map(block, state),
            )
        };
        if self.block.whole {
            map(self.first_block(), state);
            return Ok(());
        }
        self.scan_blocks(state, &map, &|a, b| {
            V::enter(
                #[inline(always)]
                || merge(a, b),
            )
        })
    }

    /// Blocks merge into segments and segments into the whole, in an order that no thread count
    /// changes. With about √n of each, neither sum grows long.
    fn scan_blocks<S: State>(
        &mut self,
        state: &mut S,
        map: &(dyn Fn(&mut Block<'a, V>, &mut S) + Sync),
        merge: &(dyn Fn(&mut S, &S) + Sync),
    ) -> Result<(), Stop> {
        let blocks = self.block.plan.blocks;
        let length = blocks.isqrt().max(2);
        let fold = |block: &mut Block<'a, V>, first: usize, total: &mut S, part: &mut S| {
            block.turn_to(first);
            map(block, total);
            for index in first + 1..blocks.min(first + length) {
                block.turn_to(index);
                map(block, part);
                merge(total, part);
            }
        };
        let Some(team) = self.team else {
            let (mut segment, mut part) = (state.duplicate()?, state.duplicate()?);
            fold(&mut self.block, 0, state, &mut part);
            for first in (length..blocks).step_by(length) {
                fold(&mut self.block, first, &mut segment, &mut part);
                merge(state, &segment);
            }
            return Ok(());
        };
        let (model, segments) = (&self.block, Mutex::new(Vec::new()));
        let start = || {
            // SAFETY: by the contract of `new`.
            let mut block = unsafe { Block::new(model.job)? };
            block.selection.clone_from(&model.selection);
            Ok((block, state.duplicate()?))
        };
        team.share(blocks, length, start, |(block, part), range| {
            let mut segment = part.duplicate()?;
            fold(block, range.start, &mut segment, part);
            segments.lock().unwrap_or_else(PoisonError::into_inner).push((range.start, segment));
            Ok(())
        })?;
        let mut segments = segments.into_inner().unwrap_or_else(PoisonError::into_inner);
        segments.sort_by_key(|(first, _)| *first);
        let mut segments = segments.into_iter().map(|(_, segment)| segment);
        *state = segments.next().expect("a tile has a block");
        segments.for_each(|segment| merge(state, &segment));
        Ok(())
    }

    /// The selected instances for which `bits` has a 1.
    #[inline(always)]
    pub fn instances_in(&self, bits: u64) -> impl Iterator<Item = usize> {
        let selection = &self.block.selection;
        let mut bits = bits & u64::MAX >> (u64::BITS as usize - selection.len());
        (0..bits.count_ones()).map(move |_| {
            let lane = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            selection.number(lane)
        })
    }

    /// A bit for each instance that [`Tile::emit_or_doubt`] has given NaN.
    #[inline(always)]
    pub fn doubts(&self) -> u64 {
        self.doubts
    }

    /// Stores a result per instance, if it is wanted. NaN asks for the last pass's answer.
    #[inline(always)]
    pub fn emit_or_doubt(&mut self, output: Output, value: V) {
        if self.wants(&[output]) {
            self.doubts |= value.is_nan().bits();
            self.emit(output, value);
        }
    }

    /// Stores a result per instance, if it is wanted.
    #[inline(always)]
    pub fn emit(&self, output: Output, value: V) {
        if self.wants(&[output]) {
            self.store(output, value.lanes().iter().map(|lane| lane.wide()));
        }
    }

    /// Stores the probability `p`, given also `rest = 1 - p`, which near 1 holds more digits.
    #[inline(always)]
    pub fn emit_probability(&self, output: Output, p: V, rest: V) {
        if self.wants(&[output]) {
            let pairs = p.lanes().iter().zip(rest.lanes());
            self.store(
                output,
                pairs.map(|(p, rest)| if rest.wide() < 0.5 { 1.0 - rest.wide() } else { p.wide() }),
            );
        }
    }

    #[inline(always)]
    fn store(&self, output: Output, values: impl Iterator<Item = f64>) {
        let Some(sink) = self.job.sinks[output as usize] else { return };
        let selection = &self.block.selection;
        let labels = self.job.labels.filter(|_| output.needs_labels());
        let none_ignored = |&first: &usize| {
            let Some(Labels { values, ignored: Some(ignored) }) = labels else { return true };
            !values[first..][..V::LANES].iter().fold(false, |any, &label| any | (label == ignored))
        };
        if let Some(first) =
            selection.full_run(V::LANES).filter(none_ignored).filter(|_| !self.mending)
        {
            // SAFETY: by the contract of `new`, these instances' results are this thread's.
            return unsafe { sink.write(first, values) };
        }
        for (number, value) in selection.numbers().zip(values) {
            let ignored = labels.is_some() && self.job.label(number).is_none();
            // SAFETY: likewise, and when revisited they are written already.
            unsafe {
                if !self.mending || sink.is_nan(number) {
                    sink.write(number, [if ignored { 0.0 } else { value }].into_iter());
                }
            }
        }
    }
}
