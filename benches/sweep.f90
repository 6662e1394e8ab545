! The main cases of sweep.c, through the Fortran interface. Sizes are multiples of 4.
!
!   oshfort -O2 sweep.f90 -o sweep && oshrun -n 2 ./sweep put:4096 barrier:0
program sweep
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64, error_unit
  implicit none
  include 'shmem.fh'
  integer, external :: shmem_my_pe, shmem_n_pes
  integer(int64), external :: shmem_int8_fadd
  integer, parameter :: room = 2**20, batches = 5
  real(real64), parameter :: batch_ns = 1e6_real64

  real(real32) :: dest(room), source(room), work(room)
  pointer (dest_address, dest), (source_address, source), (work_address, work)
  integer(int64) :: counter(2)
  pointer (counter_address, counter)
  integer, save :: sync(SHMEM_SYNC_SIZE) = SHMEM_SYNC_VALUE
  character(len=64) :: argument
  integer :: me, npes, words, position, status

  call shmem_init()
  me = shmem_my_pe()
  npes = shmem_n_pes()
  call shpalloc(dest_address, room, status, 1)
  call shpalloc(source_address, room, status, 1)
  call shpalloc(work_address, room, status, 1)
  call shpalloc(counter_address, 4, status, 1)
  do position = 1, command_argument_count()
    call get_command_argument(position, argument)
    read (argument(index(argument, ':') + 1:), *, iostat=status) words
    if (status /= 0 .or. npes < 2) call fail('usage: oshrun -n 2 sweep CASE:BYTES...')
    words = words / 4
    if (words > room / npes) call fail('the size is too large')
    call measure(argument(:index(argument, ':') - 1))
  end do
  call shmem_finalize()

contains

  subroutine fail(why)
    character(len=*), intent(in) :: why
    write (error_unit, '(4a)') 'sweep: ', trim(argument), ': ', why
    call shmem_global_exit(1)
  end subroutine

  ! `count` elements of the source of `pe`, after the first `skipped`.
  function pattern(pe, skipped, count)
    integer, intent(in) :: pe, skipped, count
    real(real32) :: pattern(count)
    integer :: i
    pattern = [(real(1 + mod(skipped + i, 251) + 3 * pe, real32), i = 1, count)]
  end function

  ! oxshmem lets collectives in a row share a pSync.
  subroutine run(name, n)
    character(len=*), intent(in) :: name
    integer, intent(in) :: n
    integer(int64) :: earlier
    integer :: i, own
    own = merge(n, 0, me == 0)
    select case (name)
    case ('fetch-add')
      do i = 1, own
        earlier = shmem_int8_fadd(counter(1), 1_int64, 1)
      end do
    case ('put')
      do i = 1, own
        call shmem_put4(dest, source, words, 1)
        call shmem_quiet()
      end do
    case ('get')
      do i = 1, own
        call shmem_get4(dest, source, words, 1)
      end do
    case ('barrier')
      do i = 1, n
        call shmem_barrier_all()
      end do
    case ('broadcast')
      do i = 0, n - 1
        call shmem_broadcast4(source, source, words, mod(i, npes), 0, 0, npes, sync)
      end do
    case ('allreduce')
      do i = 1, n
        call shmem_real4_sum_to_all(dest, source, words, 0, 0, npes, work, sync)
      end do
    case ('fcollect')
      do i = 1, n
        call shmem_fcollect4(dest, source, words, 0, 0, npes, sync)
      end do
    case ('alltoall')
      do i = 1, n
        call shmem_alltoall4(dest, source, words, 0, 0, npes, sync)
      end do
    case default
      call fail('there is no such case')
    end select
  end subroutine

  logical function is_right(name, total)
    character(len=*), intent(in) :: name
    integer(int64), intent(in) :: total
    integer :: pe
    select case (name)
    case ('fetch-add')
      is_right = me /= 1 .or. counter(1) == total
    case ('put')
      is_right = me /= 1 .or. same(dest(:words), pattern(0, 0, words))
    case ('get')
      is_right = me /= 0 .or. same(dest(:words), pattern(1, 0, words))
    case ('broadcast')
      is_right = same(source(:words), pattern(0, 0, words))
    case ('allreduce')
      is_right = same(dest(:words), npes * (pattern(0, 0, words) + 1.5 * (npes - 1)))
    case ('fcollect')
      is_right = same(dest(:words * npes), [(pattern(pe, 0, words), pe = 0, npes - 1)])
    case ('alltoall')
      is_right = same(dest(:words * npes), [(pattern(pe, me * words, words), pe = 0, npes - 1)])
    case default
      is_right = .true.
    end select
  end function

  logical function same(a, b)
    real(real32), intent(in) :: a(:), b(:)
    same = all(abs(a - b) < 0.25)
  end function

  ! PE 0's time from a barrier to a barrier, on every PE.
  real(real64) function time_batch(name, n)
    character(len=*), intent(in) :: name
    integer, intent(in) :: n
    integer(int64) :: start, finish, rate
    call shmem_barrier_all()
    call system_clock(start, rate)
    call run(name, n)
    call shmem_barrier_all()
    call system_clock(finish)
    counter(2) = finish - start
    call shmem_broadcast8(counter(2), counter(2), 1, 0, 0, 0, npes, sync)
    time_batch = 1e9_real64 * counter(2) / rate
  end function

  subroutine measure(name)
    character(len=*), intent(in) :: name
    real(real64) :: samples(batches), elapsed
    integer(int64) :: total
    integer :: n, taken
    source(:words * npes) = pattern(me, 0, words * npes)
    dest(:words * npes) = 0
    counter(1) = 0
    elapsed = time_batch(name, 1)
    total = 1
    n = 1
    taken = 0
    do while (taken < batches)
      elapsed = time_batch(name, n)
      total = total + n
      if (elapsed < batch_ns / 2) then
        n = n * int(batch_ns / max(elapsed, batch_ns / 16))
        taken = 0
      else
        taken = taken + 1
        samples(taken) = elapsed / n
      end if
    end do
    if (.not. is_right(name, total)) call fail('wrong data')
    do taken = 1, (batches - 1) / 2
      samples(minloc(samples, 1)) = huge(elapsed)
    end do
    if (me == 0) print '(a, t25, i10, a, f15.2, a)', name, 4 * words, ' B', minval(samples), ' ns'
    call shmem_barrier_all()
  end subroutine
end program
