# jettok's reference detector: the CMS card that comes with Delphes, with impact-parameter smearing added.
# jettok runs it in a directory that links to the cards of the installation.
source delphes_card_CMS.tcl

# TrackSmearing resets the momentum of a track to its true value, so it must come before momentum smearing.
set ExecutionPath {ParticlePropagator}
foreach {kind particles} {ChargedHadron chargedHadrons Electron electrons Muon muons} {
  module TrackSmearing ${kind}Impact "
    set InputArray ParticlePropagator/$particles
    set OutputArray tracks
    set Bz 3.8
    source trackResolutionCMS.tcl
  "
  set ${kind}TrackingEfficiency::InputArray ${kind}Impact/tracks
  lappend ExecutionPath ${kind}Impact ${kind}TrackingEfficiency ${kind}MomentumSmearing
}
lappend ExecutionPath TrackMerger ECal HCal EFlowMerger FastJetFinder TreeWriter

set FastJetFinder::ParameterR 0.4
set TreeWriter::Branch {Delphes/allParticles Particle GenParticle}
lappend TreeWriter::Branch EFlowMerger/eflow ParticleFlowCandidate ParticleFlowCandidate
lappend TreeWriter::Branch FastJetFinder/jets Jet Jet
