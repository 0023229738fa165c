#include <regex>
// When a stored winner answers a call, and when it must not.

#include <fmt/core.h>

#include <random>

#include "cache/hash.h"
#include "tests/support/fixture.h"
#include "tests/support/probe.h"
#include "tests/support/programs.h"
#include "tuner/compile/instance.h"
#include "tuner/compile/source.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

class Keys : public Fresh {
 protected:
  static KernelSpec borrowing() {
    KernelSpec spec = probe_spec({16, 1});
    spec.borrow = true;
    return spec;
  }

  /// The log of a new process's call, which must have to tune.
  std::string log_of_miss(const KernelSpec& spec) {
    restart([](Settings& s) { s.log = LogLevel::info; });
    counted();
    std::string log = log_of([&] { Probe(spec).run(64); });
    EXPECT_EQ(counted().tuned, 1);
    return log;
  }
};

TEST_F(Keys, TheFastestWinsAndIsReused) {
  const Probe probe;
  EXPECT_EQ(probe.run(1000), 1);
  EXPECT_EQ(probe.run(1000), 1);
  EXPECT_THAT(counted(), ::testing::FieldsAre(3, 3, 1, 0));
  restart();
  EXPECT_EQ(probe.run(1000), 1);
  EXPECT_THAT(counted(), ::testing::FieldsAre(0, 0, 0, 1));
  EXPECT_EQ(probe.run(999), 1);  // It has not opted in to borrowing, but the binaries serve.
  EXPECT_THAT(counted(), ::testing::FieldsAre(0, 3, 1, 0));
}

TEST_F(Keys, TheOrderOfASpacesParametersDoesNotMatter) {
  KernelSpec spec = probe_spec({16, 1});
  spec.space.insert(spec.space.begin(), {"unused", {7}});
  KernelSpec reordered = spec;
  std::swap(reordered.space[0], reordered.space[1]);
  const auto expect_found = [&] {
    for (const Mode mode : {Mode::strict, Mode::tune}) {
      for (const KernelSpec& either : {spec, reordered}) {
        restart(mode);
        counted();
        EXPECT_EQ(Probe(either).run(64), 1);
        EXPECT_THAT(counted(), ::testing::FieldsAre(0, 0, 0, 1));
      }
    }
  };
  Probe(spec).run(64);
  expect_found();

  // Release 0.1 hashed the space, and a binary's parameters, in the author's order.
  sql(cache_, "UPDATE winners SET space = '" + cache::hash(":unused=7;cost=16,1;") + "'");
  const Tensor x({64});
  detail::intercept(
      [&] { Kernel{spec}({}, in(x), out(x)); },
      [&](const detail::Call& call) {
        const detail::Source& source = call.definition.source;
        const detail::Compiler& compiler = call.device.compiler();
        const Launch launch{.entry = "probe",
                            .config = {{"unused", 7}, {"cost", 1}},
                            .operands = std::vector<Operand>{}};
        const std::string then =
            cache::hash(fmt::format("1\n{}\n\n{}\n{}\nprobe\nunused=7 cost=1", source.digest,
                                    compiler.name(), compiler.architecture()));
        const std::string now = detail::Instance(source, compiler, launch, {}, {}).id_without_views;
        EXPECT_EQ(
            sql(cache_, fmt::format("UPDATE functions SET id = '{}' WHERE id = '{}' RETURNING id",
                                    then, now))
                .size(),
            1);
      });
  expect_found();
}

TEST_F(Keys, AWinnerIsLentOnlyWhereItIsValid) {
  KernelSpec spec = borrowing();
  spec.valid = [](const Config& c, const Problem& p) {
    return c["cost"] != 1 || (p.numel(0) % 4 == 0 && p.alignment(0) == 16);
  };
  const Probe probe(spec);
  EXPECT_EQ(probe.run(4096), 1);
  EXPECT_EQ(probe.run(4092), 1);
  EXPECT_EQ(counted().tuned, 1);
  EXPECT_EQ(probe.run(4095), 16);
  EXPECT_EQ(probe.run(4096, 1, 1), 16);
  EXPECT_EQ(probe.run(2048), 1);
  EXPECT_EQ(counted().tuned, 3);
}

TEST_F(Keys, AThousandLengthsAreTunedOnceForEachPowerOfTwo) {
  const Probe probe(borrowing());
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) probe.run(std::uniform_int_distribution(1, 1 << (i % 16))(random));
  EXPECT_EQ(counted().tuned, 16);
}

TEST_F(Keys, AThousandScalarsAreTunedOnce) {
  const Probe probe;
  for (int i = 0; i < 1000; ++i) probe.run(64, static_cast<float>(i));
  EXPECT_THAT(counted(), ::testing::FieldsAre(3, 3, 1, 0));
}

TEST_F(Keys, KeyedValuesAreTunedApartAndIgnoredSizesTogether) {
  KernelSpec spec = probe_spec({1, 2});
  spec.valid = [](const Config& c, const Problem& p) { return c["cost"] == p.value(4); };
  spec.ignored_sizes = {{0, 0}, {1, -1}};
  const Kernel kernel(spec);
  const Tensor mark({1}, DType::float64);
  for (const auto& [size, value] : {std::pair{10, 1}, {5000, 1}, {10, 2}}) {
    const Tensor x = tensor_of({size}, DType::float32, std::vector(size, 0));
    kernel({}, in(x), out(Tensor({size})), out(mark), size, keyed(value));
    EXPECT_EQ(cost_of(mark), value);
  }
  EXPECT_EQ(counted().tuned, 2);
}

TEST_F(Keys, AnIgnoredSizeThatInvalidatesTheWinnerGetsItsOwn) {
  KernelSpec spec = probe_spec({1, 2});
  spec.valid = [](const Config& c, const Problem& p) { return c["cost"] == p.numel(0); };
  spec.ignored_sizes = {{0, 0}, {1, 0}};
  for (const Mode mode : {Mode::tune, Mode::strict}) {
    restart(mode);
    for (const int size : {1, 2}) EXPECT_EQ(Probe(spec).run(size), size);
  }
}

TEST_F(Keys, ANestedHeaderIsPartOfTheKeyAndItsPlaceIsNot) {
  KernelSpec spec = probe_spec({1});
  spec.source = "\xef\xbb\xbf#include \"memory.h\"\r\n" + spec.source + "static_assert(INNER > 0);";
  spec.headers = {{"memory.h", "#include <lib/outer.h>"}};
  spec.include_directories = {directory_ / "here"};
  write_file("here/lib/outer.h", "#pragma once\r\n  # include \"detail/inner.h\" // why\r\n");
  write_file("here/lib/detail/inner.h", "#pragma once\n#include \"../outer.h\"\n#define INNER 1");
  log_of_miss(spec);

  std::filesystem::rename(directory_ / "here", directory_ / "there");
  spec.include_directories = {directory_ / "there"};
  Probe(spec).run(64);
  EXPECT_THAT(counted(), ::testing::FieldsAre(0, 0, 0, 1));

  write_file("there/lib/detail/inner.h", "#pragma once\n#define INNER 2");
  EXPECT_THAT(log_of_miss(spec), HasSubstr("differs in the source or a header\n"));
}

TEST_F(Keys, TheLogNamesWhatElseDiffered) {
  KernelSpec spec = probe_spec({1});
  log_of_miss(spec);
  spec.options = {"-DEXTRA"};
  EXPECT_THAT(log_of_miss(spec), HasSubstr("differs in the options (\"\", now \"-DEXTRA\")\n"));
  spec.version = 2;
  EXPECT_THAT(log_of_miss(spec), HasSubstr("differs in the version (\"0\", now \"2\")\n"));
  sql(cache_, "UPDATE problems SET compiler = 'NVRTC 12.9'");
  EXPECT_THAT(log_of_miss(spec), HasSubstr("differs in the compiler (\"NVRTC 12.9\", now"));
  sql(cache_, "UPDATE problems SET gpu = 'Another'");
  EXPECT_THAT(log_of_miss(spec), HasSubstr("differs in the GPU (\"Another\", now"));
}

TEST_F(Keys, LineEndingsMakeNoDifference) {
  Probe().run(10);
  KernelSpec spec = probe_spec();
  spec.source = std::regex_replace(spec.source, std::regex("\n"), "\r\n");
  restart(Mode::strict);
  EXPECT_EQ(Probe(spec).run(10), 1);
}

TEST_F(Keys, AWiderSpaceTimesOnlyWhatIsNewAndANarrowerOneRetiresTheWinner) {
  EXPECT_EQ(Probe(probe_spec({64, 8})).run(64), 8);
  counted();
  EXPECT_EQ(Probe(probe_spec({64, 8, 1})).run(64), 1);
  EXPECT_THAT(counted(), ::testing::FieldsAre(1, 1, 1, 0));
  EXPECT_EQ(Probe(probe_spec({64, 8})).run(64), 8);
  EXPECT_THAT(counted(), ::testing::FieldsAre(0, 0, 1, 0));
}

TEST_F(Keys, TimesFromAnotherTimerAreNotCompared) {
  Probe(probe_spec({64, 8})).run(64);
  sql(cache_, "UPDATE trials SET timer = 'sundial', microseconds = 0.001");
  counted();
  EXPECT_EQ(Probe(probe_spec({64, 8, 1})).run(64), 1);
  EXPECT_EQ(counted().timed, 3);
}

// Every header that these reach is in their users' keys, the emulator's and their comments too.
// Change a digest here only for a gain that is worth tuning every stored winner again.
TEST(TileLibrary, IsWhatTheStoredWinnersWereTunedWith) {
  const auto digest_of = [](const char* text) {
    return detail::Source(KernelSpec{.source = text}).digest;
  };
  EXPECT_EQ(digest_of("#include <tiletune/tile.cuh>"), "96bce8bd050824047dea47de16cbcd9d");
  EXPECT_EQ(digest_of("#include <tiletune/dot.cuh>"), "c60033f0363e9aa239c5d9a0a026c0c3");
}

}  // namespace
}  // namespace tiletune::test
