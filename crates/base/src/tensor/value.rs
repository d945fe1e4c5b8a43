//! Owned tensors and borrowed views of them.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ndarray::{ArrayView, ArrayViewD, Dimension};

use super::{Buffer, DType, Dims, Element, Shape, Str, byte_size, with_number};
use crate::error::{Result, bail, ensure, error};
use crate::limits::collect;

type Held = Box<dyn Any + Send + Sync + RefUnwindSafe>;

struct Storage {
    buffer: Buffer,
    /// The text that the strings point into, or a resource. Strings without it borrow their text from a run.
    held: Option<Held>,
    /// Drawn anew whenever the contents may change, so equal versions mean equal contents.
    version: u64,
}

#[inline]
fn new_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A dense row-major array. Clones share their values until one of them is written.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    storage: Arc<Storage>,
}

impl Tensor {
    fn of(dtype: DType, shape: &[usize], buffer: Buffer, held: Option<Held>) -> Self {
        Self { dtype, shape: shape.into(), storage: Arc::new(Storage { buffer, held, version: new_version() }) }
    }

    /// A tensor of zeros, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(dtype.size() > 0, Unsupported, "tensors of {dtype} are not supported here");
        Ok(Self::of(dtype, shape, Buffer::zeroed(byte_size(dtype, shape)?)?, None))
    }

    /// A tensor whose bytes stay in a file, as [`Buffer::mapped`] holds them.
    #[doc(hidden)]
    pub fn mapped(file: &std::fs::File, offset: u64, dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(dtype.is_numeric(), Unsupported, "a tensor of {dtype} cannot be mapped");
        Ok(Self::of(dtype, shape, Buffer::mapped(file, offset, byte_size(dtype, shape)?)?, None))
    }

    /// A copy of `values`, which must be as many as `shape` holds.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        TensorView::new(shape, values)?.to_tensor()
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Result<Self> {
        Self::new(&[], &[value])
    }

    /// A tensor of `dtype` whose elements are nearest to `values`.
    pub fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        with_number!(dtype, T => Self::new(shape, &collect(values.iter().map(|&x| T::from_f64(x)))?),
            _ => bail!(Unsupported, "{dtype} is not a numeric dtype"))
    }

    /// A tensor of byte strings.
    pub fn from_strings(shape: &[usize], strings: Vec<Vec<u8>>) -> Result<Self> {
        Self::collect_strings(shape, strings.iter().map(Vec::as_slice))
    }

    /// A tensor of copies of `strings`, which must be as many as `shape` holds. It allocates once for all their text.
    pub fn collect_strings<'a>(shape: &[usize], strings: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Self> {
        let size = byte_size(DType::String, shape)?;
        let add = |(count, total): (usize, usize), string: &[u8]| (count + 1, total.saturating_add(string.len()));
        let (count, total) = strings.clone().fold((0, 0), add);
        ensure!(count * DType::String.size() == size, Shape, "{count} strings do not fill {}", Dims(shape));
        let mut elements = Buffer::zeroed(size)?;
        let mut text = Buffer::zeroed(total)?;
        let mut free = text.bytes_mut();
        for (element, string) in Str::blank(bytemuck::cast_slice_mut(elements.bytes_mut())).iter_mut().zip(strings) {
            let copy;
            (copy, free) = free.split_at_mut(string.len());
            copy.copy_from_slice(string);
            *element = Str::new(copy);
        }
        Ok(Self::of(DType::String, shape, elements, Some(Box::new(text))))
    }

    /// Copies the text of strings that borrow it, so that the tensor can outlast the run that made it.
    #[doc(hidden)]
    pub fn own_text(&mut self) -> Result<()> {
        if self.dtype == DType::String && self.storage.held.is_none() {
            *self = self.view().to_tensor()?;
        }
        Ok(())
    }

    /// A scalar that stands for a resource, such as a lookup table, so that a variable can hold that.
    #[doc(hidden)]
    pub fn of_resource(resource: impl Any + Send + Sync + RefUnwindSafe) -> Self {
        Self::of(DType::Resource, &[], Buffer::default(), Some(Box::new(resource)))
    }

    /// The resource that it stands for, if that is a `T`.
    #[doc(hidden)]
    pub fn resource<T: Any>(&self) -> Option<&T> {
        let held: &dyn Any = self.storage.held.as_deref()?;
        held.downcast_ref()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The count of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements as native-endian bytes. Those of strings are addresses and lengths.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.storage.buffer.bytes()[..self.len() * self.dtype.size()]
    }

    /// The elements of a string tensor; none for other dtypes.
    pub fn strings(&self) -> &[Str<'_>] {
        self.view().strings().unwrap_or_default()
    }

    /// The bytes of its elements, with the text of strings.
    pub fn total_bytes(&self) -> usize {
        self.bytes().len() + self.strings().iter().map(|string| string.len()).sum::<usize>()
    }

    /// A view of the whole tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: &self.shape, bytes: self.bytes() }
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.view().values()
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        byte_size(self.dtype, shape)?;
        let fits = shape.iter().product::<usize>() == self.len();
        ensure!(fits, Shape, "cannot reshape {} to {}", Dims(&self.shape), Dims(shape));
        Ok(Self { shape: shape.into(), ..self.clone() })
    }

    /// The elements to write. They are copied first if another tensor shares them.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.values::<T>()?;
        bytemuck::checked::try_cast_slice_mut(self.bytes_mut()?).map_err(|cause| error!(Internal, "{cause:?}"))
    }

    #[doc(hidden)]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        ensure!(self.dtype.is_numeric(), Unsupported, "the bytes of {} cannot be written", self.dtype);
        if Arc::get_mut(&mut self.storage).is_none() {
            *self = self.view().to_tensor()?;
        }
        Ok(self.own_bytes())
    }

    #[inline]
    fn own_bytes(&mut self) -> &mut [u8] {
        let len = self.len() * self.dtype.size();
        let storage = Arc::get_mut(&mut self.storage).expect("the caller made the storage unique");
        storage.version = new_version();
        &mut storage.buffer.bytes_mut()[..len]
    }

    /// Whether [`Tensor::recycle`] to that many bytes would keep its memory.
    #[doc(hidden)]
    #[inline]
    pub fn can_recycle(&self, bytes: usize) -> bool {
        Arc::strong_count(&self.storage) == 1 && self.storage.buffer.len() >= bytes && self.storage.held.is_none()
    }

    /// Becomes a tensor of this type with unspecified values, in the same memory if that is unshared and enough.
    #[doc(hidden)]
    #[inline]
    pub fn recycle(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        let bytes = byte_size(dtype, shape)?;
        if self.can_recycle(bytes) {
            self.dtype = dtype;
            self.shape.clear();
            self.shape.extend_from_slice(shape);
        } else {
            *self = Self::zeros(dtype, shape)?;
        }
        Ok(self.own_bytes())
    }

    /// A tensor of zeros in `bytes` of memory that the system has already supplied.
    #[doc(hidden)]
    pub fn with_room(bytes: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut buffer = Buffer::zeroed(bytes.max(byte_size(dtype, shape)?))?;
        buffer.touch();
        Ok(Self::of(dtype, shape, buffer, None))
    }

    /// Trades the memory of an unshared tensor for `buffer`, and takes on `shape`. Its elements may be read only while
    /// its memory has room for them.
    #[doc(hidden)]
    #[inline]
    pub fn trade(&mut self, buffer: &mut Buffer, shape: &[usize]) {
        let storage = Arc::get_mut(&mut self.storage).expect("the caller made the storage unique");
        std::mem::swap(&mut storage.buffer, buffer);
        self.shape.clear();
        self.shape.extend_from_slice(shape);
    }

    /// Tensors of equal version hold the same bytes.
    #[doc(hidden)]
    #[inline]
    pub fn version(&self) -> u64 {
        self.storage.version
    }
}

impl PartialEq for Tensor {
    /// Equal bit for bit.
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view() && (self.dtype != DType::Resource || self.version() == other.version())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// A dense row-major array in someone else's memory.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    /// Aligned for the dtype, and as long as the shape needs. The text of strings lasts as long.
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// A view of `values`, which must be as many as `shape` holds.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// A view of native-endian bytes, which must be aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        ensure!(dtype.is_numeric(), Unsupported, "tensors of {dtype} cannot be made from bytes");
        let (want, got) = (byte_size(dtype, shape)?, bytes.len());
        ensure!(want == got, Shape, "{dtype}{} takes {want} bytes, not {got}", Dims(shape));
        let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(dtype.align());
        ensure!(aligned, InvalidArgument, "the data is not aligned for {dtype}");
        Ok(Self { dtype, shape, bytes })
    }

    /// A view of `strings`, which must be as many as `shape` holds.
    pub fn from_strings(shape: &'a [usize], strings: &'a [Str<'a>]) -> Result<Self> {
        let bytes = Str::elements(strings);
        let fits = bytes.len() == byte_size(DType::String, shape)?;
        ensure!(fits, Shape, "{} strings do not fill {}", strings.len(), Dims(shape));
        Ok(Self { dtype: DType::String, shape, bytes })
    }

    /// The elements from number `start` on, as many as `shape` holds.
    #[doc(hidden)]
    pub fn part(&self, start: usize, shape: &'a [usize]) -> Result<Self> {
        let len = byte_size(self.dtype, shape)?;
        let bytes = self.bytes.get(start * self.dtype.size()..).and_then(|rest| rest.get(..len));
        let bytes = bytes.ok_or_else(|| error!(Internal, "a part reaches outside its tensor"))?;
        Ok(Self { dtype: self.dtype, shape, bytes })
    }

    /// As [`TensorView::from_bytes`], with no check.
    ///
    /// # Safety
    /// `bytes` is aligned for `dtype`, and as long as `shape` needs. Runs read that much through its address.
    /// The text of strings lasts for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn from_bytes_unchecked(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Self {
        Self { dtype, shape, bytes }
    }

    /// A view of an ndarray array in standard layout.
    pub fn from_array<T: Element, D: Dimension>(array: &'a ArrayView<'_, T, D>) -> Result<Self> {
        let values = array.as_slice().ok_or_else(|| error!(InvalidArgument, "the array is not in row-major order"))?;
        Self::new(array.shape(), values)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements as native-endian bytes. Those of strings are addresses and lengths.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are strings.
    #[inline]
    #[allow(unsafe_code)]
    pub fn strings(&self) -> Result<&'a [Str<'a>]> {
        ensure!(self.dtype == DType::String, DType, "the tensor holds {}, not string", self.dtype);
        // SAFETY: every constructor establishes that a view of this dtype has aligned strings whose text lasts for `'a`.
        Ok(unsafe { Str::cast(self.bytes) })
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        ensure!(self.dtype == T::DTYPE, DType, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes).map_err(|_| error!(InvalidArgument, "a bool is neither 0 nor 1"))
    }

    /// The elements as an ndarray view, if they are of type `T`.
    pub fn array<T: Element>(&self) -> Result<ArrayViewD<'a, T>> {
        ArrayViewD::from_shape(self.shape, self.values()?).map_err(|cause| error!(Shape, "{cause}"))
    }

    /// The elements of any numeric dtype as float64; of a complex one, the real parts.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        with_number!(self.dtype, T => collect(self.values::<T>()?.iter().map(|&x| Element::to_f64(x))),
            _ => bail!(DType, "{} is not a numeric dtype", self.dtype))
    }

    /// The elements of any integer dtype as int64.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        ensure!(self.dtype.is_integer(), DType, "expected integers, not {}", self.dtype);
        match self.dtype {
            DType::I64 => collect(self.values()?.iter().copied()),
            DType::U64 => collect(self.values::<u64>()?.iter().map(|&x| x as i64)),
            _ => collect(self.to_f64s()?.iter().map(|&x| x as i64)),
        }
    }

    /// A copy, in which every bool is 0 or 1, and strings have their own text.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.dtype {
            DType::String => Tensor::collect_strings(self.shape, self.strings()?.iter().map(|string| string.bytes())),
            _ => self.copy_elements(),
        }
    }

    /// The copy that a run makes for an object. Its strings borrow their text, so what is read from it may outlast it.
    #[doc(hidden)]
    pub fn copy_elements(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, self.shape)?;
        let bytes = tensor.own_bytes();
        bytes.copy_from_slice(self.bytes);
        if self.dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }
}

impl PartialEq for TensorView<'_> {
    /// Equal bit for bit.
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape) == (other.dtype, other.shape)
            && match self.dtype {
                DType::String => self.strings().ok() == other.strings().ok(),
                _ => self.bytes == other.bytes,
            }
    }
}

impl Hash for TensorView<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.dtype, self.shape).hash(hasher);
        match self.dtype {
            DType::String => self.strings().ok().hash(hasher),
            _ => self.bytes.hash(hasher),
        }
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{}{} ", self.dtype, Dims(self.shape))?;
        let mut list = f.debug_list();
        with_number!(self.dtype, T => list.entries(self.values::<T>().unwrap_or_default().iter().take(SHOWN)),
            _ => list.entries(self.strings().unwrap_or_default().iter().take(SHOWN)));
        if self.bytes.len() > SHOWN * self.dtype.size() { list.finish_non_exhaustive() } else { list.finish() }
    }
}
