"""Events to jets: jet finding, reco trees, truth trees and the links between them."""
