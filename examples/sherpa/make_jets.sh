#!/bin/bash
# Generate jettok's five default processes with Sherpa 2.2 and Delphes, as ROOT files.
# Usage: make_jets.sh EVENT_COUNT OUTPUT_DIRECTORY
# Both programs are on conda-forge, and must be on the PATH.
set -e
event_count=$1
card=$(cd "$(dirname "$0")/../.." && pwd)/jettok/simulation/reference.tcl
mkdir -p "$2" && cd "$2"
cp "$(dirname "$(command -v DelphesHepMC2)")"/../cards/{delphes_card_CMS,trackResolutionCMS}.tcl "$card" .

generate_sample() {
  local name=$1 process=$2 coupling_orders=$3 selector=$4
  [ -f "$name.root" ] && return
  cat > "$name.dat" <<CARD
(run){
  BEAM_1 2212; BEAM_2 2212; BEAM_ENERGY_1 6500; BEAM_ENERGY_2 6500;
  EVENTS $event_count; RANDOM_SEED 1; EVENT_OUTPUT HepMC_GenEvent[$name]; RESULT_DIRECTORY $name.grids;
  ME_SIGNAL_GENERATOR Comix; MASSIVE[4] 1; MASSIVE[5] 1; MASSIVE[15] 1; INTEGRATION_ERROR 0.05;
  PARTICLE_CONTAINER 901 uds 1 -1 2 -2 3 -3;
}(run)
(processes){
  Process $process; Order $coupling_orders; End process;
}(processes)
(selector){
  $selector;
}(selector)
CARD
  Sherpa -f "$name.dat" > "$name.log"
  rm -f unfinished
  DelphesHepMC2 reference.tcl unfinished "$name.hepmc2g" >> "$name.log" 2>&1
  mv unfinished "$name.root" && rm "$name.hepmc2g"
}

generate_sample qq "21 21 -> 901 901" "(2,0)" "PT 901 35 E_CMS"
generate_sample cc "93 93 -> 4 -4" "(2,0)" "PT 4 35 E_CMS"
generate_sample bb "93 93 -> 5 -5" "(2,0)" "PT 5 35 E_CMS"
generate_sample gg "93 93 -> 21 21" "(2,0)" "PT 21 35 E_CMS"
generate_sample ztautau "93 93 -> 15 -15" "(0,2)" "Mass 15 -15 60 E_CMS"
