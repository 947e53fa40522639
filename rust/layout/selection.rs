//! Which instances a tile holds, and where they lie.

use std::ops::Range;

use super::{Job, Member};
use crate::simd::MAX_LANES;

/// Where the instances of a tile lie, for the members that share one [`Axes`](super::Axes).
#[derive(Clone, Copy)]
pub struct Places {
    /// The first instance's offset in bytes.
    pub start: isize,
    /// From there, by lane. Spare lanes repeat the last instance.
    pub offsets: [isize; MAX_LANES],
    /// The distance between neighbouring instances.
    pub step: isize,
    /// Whether all lanes are in use, and that far apart.
    pub even: bool,
}

#[derive(Clone)]
pub struct Selection {
    first: usize,
    count: usize,
    /// The instances, unless they follow one another.
    scattered: Option<[usize; MAX_LANES]>,
    places: Vec<Places>,
}

impl Selection {
    pub fn new(job: &Job) -> Self {
        let places = job.axes.iter().map(|axes| Places {
            start: 0,
            offsets: [0; MAX_LANES],
            step: axes.step(),
            even: false,
        });
        Selection { first: 0, count: 0, scattered: None, places: places.collect() }
    }

    #[inline(always)]
    pub fn number(&self, lane: usize) -> usize {
        self.scattered.as_ref().map_or(self.first + lane, |numbers| numbers[lane])
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        (0..self.count).map(|lane| self.number(lane))
    }

    /// The first instance, if there are `lanes` that follow one another.
    #[inline(always)]
    pub fn full_run(&self, lanes: usize) -> Option<usize> {
        (self.count == lanes && self.scattered.is_none()).then_some(self.first)
    }

    #[inline(always)]
    pub fn places(&self, member: &Member) -> &Places {
        &self.places[member.axes]
    }

    /// Selects at least one and at most `lanes` instances.
    #[inline(always)]
    pub fn set_run(&mut self, job: &Job, run: Range<usize>, lanes: usize) {
        (self.first, self.count, self.scattered) = (run.start, run.len(), None);
        for index in 0..self.places.len() {
            let (start, evenly_spaced) = job.axes[index].run(run.start);
            let even = run.len() == lanes && evenly_spaced >= lanes;
            if even && self.places[index].even {
                self.places[index].start = start;
            } else {
                self.locate(job, index, lanes, even);
            }
        }
    }

    /// Selects at least one and at most `lanes` instances.
    pub fn set_scattered(&mut self, job: &Job, numbers: &[usize], lanes: usize) {
        self.scattered.insert([0; MAX_LANES])[..numbers.len()].copy_from_slice(numbers);
        self.count = numbers.len();
        for index in 0..self.places.len() {
            self.locate(job, index, lanes, false);
        }
    }

    fn locate(&mut self, job: &Job, index: usize, lanes: usize, even: bool) {
        let axes = &job.axes[index];
        let mut places = Places { start: axes.run(self.number(0)).0, even, ..self.places[index] };
        for (lane, offset) in places.offsets[..lanes].iter_mut().enumerate() {
            *offset = axes.run(self.number(lane.min(self.count - 1))).0 - places.start;
        }
        self.places[index] = places;
    }
}
