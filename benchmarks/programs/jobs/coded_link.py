"""Simulates the bit error rate of a 5G LDPC code with 16-QAM on a noisy channel, as Sionna's tutorials do."""

import torch
from sionna.phy import config
from sionna.phy.channel import AWGN
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import BinarySource, Demapper, Mapper
from sionna.phy.utils import ebnodb2no, sim_ber

config.seed = 0
source, channel = BinarySource(), AWGN()
mapper, demapper = Mapper("qam", 4), Demapper("app", "qam", 4)
encoder = LDPC5GEncoder(500, 1000)
decoder = LDPC5GDecoder(encoder)


def link(batch_size, ebno_db):
    noise = ebnodb2no(ebno_db, 4, 0.5)
    bits = source([batch_size, 500])
    received = channel(mapper(encoder(bits)), noise)
    return bits, decoder(demapper(received, noise))


bit_errors, block_errors = sim_ber(link, torch.tensor([3.0, 4.0]), batch_size=1000, max_mc_iter=1)
print(bit_errors, block_errors)
