//! A few instances: scanning their blocks, and storing their results.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::{Block, Job, Labels, Rows, Scratch, State};
use crate::Stop;
use crate::output::{Output, Outputs};
use crate::simd::{MAX_LANES, Real, Vector};
use crate::team::Team;

/// What the kernels are about to do with a tile.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub outputs: Outputs,
    /// Whether they read each member more than once.
    pub reread: bool,
}

pub struct Tile<'a, V: Vector> {
    pub job: &'a Job<'a>,
    block: Block<'a, V>,
    scratch: Scratch<V>,
    instances: usize,
    wanted: Outputs,
    /// Whether only results that are NaN are to be replaced.
    retrying: bool,
    /// Who shares the blocks of each tile, if rows are so long that this is needed.
    team: Option<&'a Team<'a>>,
}

type Map<'f, 'a, V, S> = dyn Fn(&mut Block<'a, V>, &mut Scratch<V>, &mut S) + Sync + 'f;

impl<'a, V: Vector> Tile<'a, V> {
    /// # Safety
    /// The job describes readable arrays and writable sinks, for as long as the tile lives. No two
    /// threads select the same instance.
    pub unsafe fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by this function's contract.
        let block = unsafe { Block::new(job)? };
        Ok(Tile {
            job,
            scratch: Scratch::new(job.members.len(), block.plan.vectors)?,
            block,
            instances: job.instances(),
            wanted: Outputs::default(),
            retrying: false,
            team,
        })
    }

    /// The most instances that can be selected.
    pub fn capacity(&self) -> usize {
        self.block.plan.instances
    }

    /// Takes as many instances that count from the start of `upcoming` as fit, and turns to them. It
    /// returns whether there were any.
    #[inline(always)]
    pub fn select_next(&mut self, upcoming: &mut Range<usize>, request: Request) -> bool {
        assert!(upcoming.end <= self.instances);
        let (job, lanes) = (self.job, self.capacity());
        let run = upcoming.start..upcoming.end.min(upcoming.start + lanes);
        if !run.is_empty() && job.mask.is_none_or(|mask| !mask[run.clone()].contains(&false)) {
            upcoming.start = run.end;
            self.block.selection.set_run(job, run, lanes);
        } else if !self.select_unmasked(upcoming) {
            return false;
        }
        self.block.forget();
        (self.wanted, self.block.reread, self.retrying) = (request.outputs, request.reread, false);
        true
    }

    fn select_unmasked(&mut self, upcoming: &mut Range<usize>) -> bool {
        let (job, lanes) = (self.job, self.capacity());
        let (mut numbers, mut count) = ([0; MAX_LANES], 0);
        while count < lanes
            && let Some(number) = upcoming.next()
        {
            numbers[count] = number;
            count += usize::from(job.counts(number));
            if let Some(backward) = job.backward.filter(|_| !job.counts(number)) {
                for gradient in backward.gradients.iter().flatten() {
                    // SAFETY: by the contract of `new`, this instance's gradients are this thread's.
                    unsafe { gradient.clear(number * job.width(), job.width()) };
                }
            }
        }
        if count > 0 {
            self.block.selection.set_scattered(job, &numbers[..count], lanes);
        }
        count > 0
    }

    /// Turns to the instances `numbers`, to replace those requested results that are NaN.
    ///
    /// # Safety
    /// The instances were selected before, and those results written.
    pub unsafe fn revisit(&mut self, numbers: &[usize], request: Request) {
        self.block.selection.set_scattered(self.job, numbers, self.block.plan.instances);
        self.block.forget();
        (self.wanted, self.block.reread, self.retrying) = (request.outputs, request.reread, true);
    }

    /// The first block, for a look at a few values.
    #[inline(always)]
    pub fn first_block(&mut self) -> &mut Block<'a, V> {
        self.block.turn_to(0);
        &mut self.block
    }

    #[inline(always)]
    pub fn wants(&self, output: Output) -> bool {
        self.wanted.has(output)
    }

    /// Whether one block holds all the classes.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        self.block.whole
    }

    /// How many instances are selected.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.block.selection.len()
    }

    #[inline(always)]
    pub fn inverse_temperature(&self) -> V {
        self.block.inverse_temperature()
    }

    #[inline(always)]
    pub fn weights(&self) -> &[V::Real] {
        &self.block.weights
    }

    /// Makes room for `count` rows of each block in [`Scratch::kept`], the same number on each call. It
    /// returns false if they would not stay in a cache, or if the blocks are shared among threads.
    pub fn keep_rows(&mut self, count: usize) -> Result<bool, Stop> {
        const MOST_BYTES: usize = 10 << 20;
        let (rows, vectors) = (count * self.block.plan.blocks, self.block.plan.vectors);
        let fits = self.team.is_none() && rows * vectors * size_of::<V>() <= MOST_BYTES;
        if fits && self.scratch.kept.is_none() {
            self.scratch.kept = Rows::new(rows, vectors)?;
        }
        Ok(fits)
    }

    /// Leaves in `state` what `map` makes of the one block, or else the `merge` of what it makes of
    /// each. `merge` gets the earlier classes first.
    #[inline(always)]
    pub fn scan<S: State>(
        &mut self,
        state: &mut S,
        map: impl Fn(&mut Block<'a, V>, &mut Scratch<V>, &mut S) + Sync,
        merge: impl Fn(&mut S, &S) + Sync,
    ) -> Result<(), Stop> {
        let map = |block: &mut Block<'a, V>, scratch: &mut Scratch<V>, state: &mut S| {
            scratch.resize(block.len);
            vectorised!(map(block, scratch, state))
        };
        if self.block.whole {
            self.block.turn_to(0);
            map(&mut self.block, &mut self.scratch, state);
            return Ok(());
        }
        self.scan_blocks(state, &map, &|a, b| vectorised!(merge(a, b)))
    }

    /// A [`Tile::scan`] that adds up one term for each class. `terms` gives each lane's share of a block's.
    #[inline(always)]
    pub fn sum(
        &mut self,
        terms: impl Fn(&mut Block<'a, V>, &mut Scratch<V>) -> V + Sync,
    ) -> Result<V, Stop> {
        let mut total = V::from(0.0);
        self.scan(
            &mut total,
            #[inline(always)]
            |block, scratch, total| *total = block.lanes.sum(terms(block, scratch)),
            #[inline(always)]
            |total, later| *total += *later,
        )?;
        Ok(total)
    }

    /// Blocks merge into segments and segments into the whole, in an order that no thread count
    /// changes. With about √n of each, neither sum grows long.
    fn scan_blocks<S: State>(
        &mut self,
        state: &mut S,
        map: &Map<'_, 'a, V, S>,
        merge: &(dyn Fn(&mut S, &S) + Sync),
    ) -> Result<(), Stop> {
        let blocks = self.block.plan.blocks;
        let length = blocks.isqrt().max(2);
        let fold = |block: &mut Block<'a, V>,
                    scratch: &mut Scratch<V>,
                    first: usize,
                    total: &mut S,
                    part: &mut S| {
            block.turn_to(first);
            map(block, scratch, total);
            for index in first + 1..blocks.min(first + length) {
                block.turn_to(index);
                map(block, scratch, part);
                merge(total, part);
            }
        };
        let Some(team) = self.team else {
            let (mut segment, mut part) = (state.duplicate()?, state.duplicate()?);
            fold(&mut self.block, &mut self.scratch, 0, state, &mut part);
            for first in (length..blocks).step_by(length) {
                fold(&mut self.block, &mut self.scratch, first, &mut segment, &mut part);
                merge(state, &segment);
            }
            return Ok(());
        };
        let (model, segments) = (&self.block, Mutex::new(Vec::new()));
        let start = || {
            // SAFETY: by the contract of `new`.
            let mut block = unsafe { Block::new(model.job)? };
            block.selection.clone_from(&model.selection);
            let scratch = Scratch::new(model.weights.len(), model.plan.vectors)?;
            Ok((block, scratch, state.duplicate()?))
        };
        team.share(blocks, length, start, |(block, scratch, part), range| {
            let mut segment = part.duplicate()?;
            fold(block, scratch, range.start, &mut segment, part);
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
    pub fn instances_in(&self, bits: u64) -> impl ExactSizeIterator<Item = usize> {
        let selection = &self.block.selection;
        let mut bits = bits & u64::MAX >> (u64::BITS as usize - selection.len());
        (0..bits.count_ones()).map(move |_| {
            let lane = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            selection.number(lane)
        })
    }

    /// A value for each instance, from its number.
    #[inline(always)]
    pub fn per_instance(&self, value: impl Fn(usize) -> f64) -> V {
        let selection = &self.block.selection;
        let mut values = V::from(value(selection.number(0)));
        for (lane, number) in values.lanes_mut().iter_mut().zip(selection.numbers()) {
            *lane = V::Real::narrow(value(number));
        }
        values
    }

    /// Stores a member's part of [`Output::Normalisers`], for a tile of one instance.
    #[inline(always)]
    pub fn emit_normaliser(&self, member: usize, numbers: [V; 3]) {
        let Some(sink) = self.job.sinks[Output::Normalisers as usize] else { return };
        assert!(member < self.job.members.len());
        let start = 3 * (self.block.selection.number(0) * self.job.members.len() + member);
        // SAFETY: by the contract of `new`, this instance's results are this thread's.
        unsafe { sink.write(start, numbers.iter().map(|number| number.lanes()[0].wide())) };
    }

    /// Stores a result per instance, if it is wanted.
    #[inline(always)]
    pub fn emit(&self, output: Output, value: V) {
        if self.wants(output) {
            self.store(output, value.lanes().iter().map(|lane| lane.wide()));
        }
    }

    /// Stores the probability `p`, given also `rest = 1 - p`, which near 1 holds more digits.
    #[inline(always)]
    pub fn emit_probability(&self, output: Output, p: V, rest: V) {
        if self.wants(output) {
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
        let labels = self.job.labels.filter(|_| Outputs::LABELLED.has(output));
        if let Some(first) = selection.full_run(V::LANES).filter(|_| !self.retrying) {
            let mut any_ignored = false;
            if let Some(Labels { values, ignored: Some(ignored) }) = labels {
                for &label in &values[first..][..V::LANES] {
                    any_ignored |= label == ignored;
                }
            }
            if !any_ignored {
                // SAFETY: by the contract of `new`, these instances' results are this thread's.
                return unsafe { sink.write(first, values) };
            }
        }
        for (number, value) in selection.numbers().zip(values) {
            let ignored = labels.is_some() && self.job.label(number).is_none();
            // SAFETY: likewise, and when revisited they are written already.
            unsafe {
                if !self.retrying || sink.is_nan(number) {
                    sink.write(number, [if ignored { 0.0 } else { value }].into_iter());
                }
            }
        }
    }
}
