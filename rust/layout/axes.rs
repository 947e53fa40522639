//! From an element's number, counted in C order, to its place in memory.

/// Lengths and strides in bytes, outermost first, with axes merged where the strides allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes(Vec<(usize, isize)>);

impl Axes {
    pub fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for (len, stride) in axes.into_iter().filter(|&(len, _)| len != 1) {
            match merged.last_mut() {
                Some(outer) if Some(outer.1) == stride.checked_mul(len as isize) => {
                    *outer = (outer.0 * len, stride)
                }
                _ => merged.push((len, stride)),
            }
        }
        if merged.is_empty() {
            merged.push((1, 0));
        }
        Axes(merged)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|&(len, _)| len).product()
    }

    /// The distance between neighbours in a run.
    #[inline(always)]
    pub fn step(&self) -> isize {
        self.0[self.0.len() - 1].1
    }

    /// The offset of element `index`, and how many elements from it on are evenly spaced.
    #[inline(always)]
    pub fn run(&self, index: usize) -> (isize, usize) {
        if let [(len, stride)] = self.0[..] {
            return (index as isize * stride, len - index);
        }
        let (mut offset, mut rest) = (0, index);
        for &(len, stride) in self.0.iter().rev() {
            offset += (rest % len) as isize * stride;
            rest /= len;
        }
        let inner = self.0[self.0.len() - 1].0;
        (offset, inner - index % inner)
    }
}
