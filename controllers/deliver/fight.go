package deliver

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
)

const (
	// A copy that needs one more repair after quickRepairs within quickWindow is contested.
	quickRepairs = 5
	quickWindow  = time.Minute
	// slowRepair is the time between the repairs of a contested copy, and guardedRepair the same for a kind
	// that the hub owns whole, where the other writer may have granted access.
	slowRepair    = time.Minute
	guardedRepair = 3 * time.Second
	// peace is how long a contested copy must be left alone. It is longer than the gaps of any writer that can start a fight.
	peace = 30 * time.Second
)

// damage is what a repair makes good.
type damage struct {
	reverts []merge.Revert
	deleted bool
}

func (d damage) none() bool { return len(d.reverts) == 0 && !d.deleted }

// add keeps the first few reverts only, so that a report settles however many fields are fought over.
func (d *damage) add(more damage) {
	d.deleted = d.deleted || more.deleted
	for _, revert := range more.reverts {
		if revert.Added = false; len(d.reverts) < fieldsNamed && !slices.Contains(d.reverts, revert) {
			d.reverts = append(d.reverts, revert)
		}
	}
}

// repeating is the part that has come back after a repair. Someone's single edit is no part of a fight that goes on beside it.
func (d damage) repeating(earlier []repair) (again damage) {
	for _, r := range earlier {
		again.deleted = again.deleted || (d.deleted && r.deleted)
		for _, revert := range d.reverts {
			if slices.ContainsFunc(r.reverts, func(undone merge.Revert) bool { return undone.Path == revert.Path }) {
				again.reverts = append(again.reverts, revert)
			}
		}
	}
	return again
}

type repair struct {
	at time.Time
	damage
}

// fight is the recent repairs of one copy. Its methods do no I/O and read no clock.
type fight struct {
	// uid is the federated object's, and hash is of what it last asked for.
	uid  types.UID
	hash string
	// repairs are the latest, oldest first.
	repairs []repair

	contested bool
	// over is what is fought over. It only grows, so the report stands still.
	over damage
	// earlierReport is what an earlier session said of this fight. It stands until this one knows what is fought over.
	earlierReport string
	// held says that a repair is being put off, and peaceSince when the copy was last made or found whole again.
	held       bool
	peaceSince time.Time
}

// wait returns how long to put off a repair. interval is the time between repairs in a fight.
func (f *fight) wait(now time.Time, found damage, interval time.Duration) time.Duration {
	if !f.contested {
		if !f.onTheBrink(now) {
			return 0
		}
		f.contested, f.peaceSince = true, now
		for i, earlier := range f.repairs {
			f.over.add(earlier.repeating(f.repairs[:i]))
		}
	}
	f.over.add(found.repeating(f.repairs))
	if f.over.none() && f.earlierReport == "" {
		// The other writer picks a new field each time.
		f.over.add(found)
	}
	wait := f.lastRepair().Add(interval).Sub(now)
	if wait <= 0 {
		return 0
	}
	f.held = true
	return wait
}

// onTheBrink reports whether one more repair would be one too many.
func (f *fight) onTheBrink(now time.Time) bool {
	return len(f.repairs) == quickRepairs && now.Sub(f.repairs[0].at) < quickWindow
}

func (f *fight) lastRepair() time.Time {
	if len(f.repairs) == 0 {
		return time.Time{}
	}
	return f.repairs[len(f.repairs)-1].at
}

// repaired notes a write that undid someone's change.
func (f *fight) repaired(now time.Time, undone damage) {
	f.repairs = append(f.repairs, repair{now, undone})
	f.repairs = f.repairs[max(0, len(f.repairs)-quickRepairs):]
	f.held, f.peaceSince = false, now
}

// whole notes that the copy is as it should be, and returns how much longer the fight is worth remembering.
func (f *fight) whole(now time.Time) time.Duration {
	if f.held {
		// An edit on the hub has repaired it, or the other writer has given way.
		f.held, f.peaceSince = false, now
	}
	if f.contested {
		return f.peaceSince.Add(peace).Sub(now)
	}
	return f.lastRepair().Add(quickWindow).Sub(now)
}

// concede forgets the fields that are now left to the member, and reports whether that ends the fight.
func (f *fight) concede(retained func(path string) bool) bool {
	before := len(f.over.reverts)
	f.over.reverts = slices.DeleteFunc(f.over.reverts, func(revert merge.Revert) bool { return retained(revert.Path) })
	return before > 0 && len(f.over.reverts) == 0 && !f.over.deleted
}
