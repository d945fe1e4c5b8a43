//! WAV files of 16-bit samples, held in a string.

use crate::found::{finding, found};
use hound::{SampleFormat, WavReader};

use crate::math::indices;
use crate::shared::axes_of;
use crate::strings::only_string;
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Ty, Val, Vals};

pub const OPS: &[OpDef] = &[
    multi(
        "DecodeWav(contents: string) -> (audio: float32, sample_rate: int32) {desired_channels=-1, desired_samples=-1}",
        decode,
    ),
    op("EncodeWav(audio: float32, sample_rate: int32) -> (contents: string)", encode),
];

const FULL_SCALE: f32 = 32768.0;

struct Sound<'a> {
    rate: u32,
    channels: usize,
    samples: &'a [[u8; 2]],
}

impl<'a> Sound<'a> {
    fn read(file: &'a [u8]) -> Result<Self> {
        let reader = WavReader::new(file).map_err(|cause| error!(Failed, "the contents are no WAV file: {cause}"))?;
        let spec = reader.spec();
        let bits = spec.bits_per_sample;
        let is_pcm16 = bits == 16 && spec.sample_format == SampleFormat::Int;
        ensure!(is_pcm16, Failed, "the WAV file has samples of {bits} bits, and only those of 16 are read");
        let count = reader.len() as usize;
        let data = reader.into_inner();
        // The data's length in bytes comes just before it.
        let is_packed = file[..file.len() - data.len()].ends_with(&(2 * count as u32).to_le_bytes());
        ensure!(is_packed, Failed, "the WAV file keeps its 16 bits in wider words");
        let Some(samples) = data.as_chunks().0.get(..count) else { bail!(Failed, "the WAV file is cut short") };
        Ok(Self { rate: spec.sample_rate, channels: spec.channels.into(), samples })
    }
}

/// Missing channels repeat the last, and missing samples are silence.
fn decode(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let desired = |name: &str| match c.int(name)? {
        -1 => Ok(None),
        count @ 0.. => Ok(Some(count as usize)),
        count => bail!(InvalidArgument, "{name} is {count}"),
    };
    let (frames, channels) = (desired("desired_samples")?, desired("desired_channels")?);
    let kernel = Kernel::new(move |io| {
        let sound = Sound::read(only_string(io, 0, "the contents")?)?;
        let given = sound.samples.chunks_exact(sound.channels);
        let channels = channels.unwrap_or(sound.channels);
        let out = io.sized_output::<f32>(DType::F32, &[frames.unwrap_or(given.len()), channels])?;
        out.fill(0.0);
        for (frame, given) in out.chunks_exact_mut(channels.max(1)).zip(given) {
            for (channel, sample) in frame.iter_mut().enumerate() {
                *sample = f32::from(i16::from_le_bytes(given[channel.min(sound.channels - 1)])) / FULL_SCALE;
            }
        }
        io.output()?[0] = sound.rate;
        Ok(())
    });
    let audio = Ty::tensor(DType::F32, &[frames.map_or(found(0), Size::from), channels.map_or(found(1), Size::from)]);
    finding(b, kernel, c.inputs, &[audio, Ty::tensor(DType::I32, &[])], &[])
}

fn encode(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    /// The bytes of the header after its first length.
    const HEADER: u32 = 36;
    let channels = axes_of::<2>(b, c[0], "the audio")?[1].number();
    let Ok(channels @ 1..0x8000) = u16::try_from(channels) else { bail!(Shape, "WAV cannot hold {channels} channels") };
    let kernel = Kernel::new(move |io| {
        let samples = io.input::<f32>(0)?;
        let rate = io.input::<i64>(1)?[0];
        let Ok(rate @ 1..) = u32::try_from(rate) else { bail!(Failed, "the sample rate is {rate}") };
        let len = u32::try_from(2 * samples.len()).ok().filter(|len| len.checked_add(HEADER).is_some());
        let Some(len) = len else { bail!(Failed, "WAV cannot hold {} samples", samples.len()) };
        let frame = 2 * u32::from(channels);
        // The format chunk: its length, PCM and the channels, the rates, and the bytes of a frame and bits of a sample.
        let format = [16, 1 | u32::from(channels) << 16, rate, rate.wrapping_mul(frame), frame | 16 << 16];
        let out = io.string_output()?;
        let mut text = io.text();
        let (size, format, len) = ((HEADER + len).to_le_bytes(), format.map(u32::to_le_bytes), len.to_le_bytes());
        text.push_joined([b"RIFF", &size[..], b"WAVEfmt ", format.as_flattened(), b"data", &len], b"")?;
        for (bytes, sample) in text.extend(2 * samples.len())?.as_chunks_mut().0.iter_mut().zip(samples) {
            *bytes = ((sample * FULL_SCALE).round() as i16).to_le_bytes();
        }
        out[0] = text.finish();
        Ok(())
    });
    let rate = crate::array::scalar(b, c[1])?;
    let inputs = [c[0], indices(b, rate)?];
    b.kernel1(kernel, &inputs, DType::String, &[])
}
