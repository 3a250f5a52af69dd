using System.ServiceModel;
using System.ServiceModel.Channels;
using System.Transactions;

namespace Tests;

/// <summary>When a call leaves its queue, and what becomes of the calls that its operation makes.</summary>
public sealed class SettlingTests : WcfFixture
{
    [ServiceContract(Name = nameof(ITill))]
    public interface IAsyncTill
    {
        [OperationContract(IsOneWay = true, AsyncPattern = true)]
        IAsyncResult BeginRing(string item, AsyncCallback callback, object state);

        void EndRing(IAsyncResult result);
    }

    private static MsmqMessageProperty Delivery => (MsmqMessageProperty)OperationContext.Current.IncomingMessageProperties[MsmqMessageProperty.Name];

    public void Arguments_and_the_programs_inspector_work_as_under_wcf()
    {
        Shop();
        using var host = Host<Till>(prepare: new Extensions { OnMessage = message => Record(message.Headers.Action) }.AddTo);
        Client().Pay(new Card { Day = DateTime.UtcNow }, 250);
        Expect("http://tempuri.org/ITill/Pay", "Card Utc 250");
        AwaitCount("till", 0);
    }

    public void A_failing_call_is_retried_before_the_next_and_then_poisoned_with_its_error()
    {
        Shop().Create("till");
        var till = Client();
        till.Ring("bad");
        till.Ring("good");
        using var host = Host<Till>(item =>
        {
            Record($"failed {Delivery.AbortCount} times");
            _ = item == "good" ? 0 : throw new FaultException("no price");
        });
        Expect("bad", "failed 0 times", "bad", "failed 1 times", "bad", "failed 2 times", "good", "failed 0 times");
        var poison = new MessageQueue("till;poison").Peek(Patience);
        Equal(new[] { "Ring", "FaultException: no price" }, new[] { poison.Label, poison.LastError });
    }

    public void An_unavailable_database_charges_no_call_and_shows_in_the_status()
    {
        var shop = Shop();
        using var isUp = new ManualResetEventSlim();
        using var host = Host<Till>(_ => Record(isUp.IsSet ? $"failed {Delivery.AbortCount} times" : throw new Waypost.ServiceModel.UnavailableException("no database")));
        Client().Ring("tea");
        Expect("tea", "tea");
        Eventually(() => shop.Run("queue", "show", "till").Contains("no database"));
        isUp.Set();
        Eventually(() => NextCall() == "failed 0 times");
        AwaitCount("till", 0);
        Eventually(() => !shop.Run("queue", "show", "till").Contains("no database"));
    }

    public void Only_the_successful_attempts_sends_commit_but_an_error_handlers_always_do()
    {
        var shop = Shop();
        var (audit, errors) = (shop.Create("audit"), shop.Create("errors"));
        var extensions = new Extensions { OnError = error => Client<ITill>("errors").Ring(error.Message) };
        using var host = Host<Till>(
            item =>
            {
                Client<ITill>("audit").Ring(item);
                Record($"{audit.GetCount()} stored");
                _ = Delivery.AbortCount == 2 ? 0 : throw new InvalidOperationException("not yet");
            },
            extensions.AddTo);
        Client().Ring("tea");
        Expect("tea", "0 stored", "tea", "0 stored", "tea", "0 stored");
        AwaitCount("till", 0);
        Equal(new[] { 1, 2 }, new[] { audit.GetCount(), errors.GetCount() });
    }

    public void A_call_whose_transaction_does_not_commit_comes_again_without_its_sends()
    {
        var audit = Shop().Create("audit");
        using var host = Host<Till>(item =>
        {
            Client<ITill>("audit").Ring(item);
            Transaction.Current.EnlistVolatile(new Voter(commits: Delivery.AbortCount > 0, Record), EnlistmentOptions.None);
            if (Delivery.AbortCount == 1)
            {
                Transaction.Current.Rollback();
            }
        });
        Client().RingInScope("tea");
        Expect("tea", "tea", "tea", "committed");
        AwaitCount("till", 0);
        Equal(new[] { 1, 0 }, new[] { audit.GetCount(), new MessageQueue("till;poison").GetCount() });
    }

    public void A_call_fails_if_an_inner_scope_rolls_back_a_transaction_that_has_no_resource()
    {
        Shop();
        using var host = Host<Till>(_ => new TransactionScope().Dispose());
        Client().RingInScope("tea");
        Expect("tea", "tea", "tea");
        Contains("rolled back", new MessageQueue("till;poison").Peek(Patience).LastError);
    }

    public void An_extension_that_fails_after_the_operation_fails_the_call()
    {
        Shop();
        using var host = Host<Till>(prepare: new Extensions { AfterOperation = () => throw new InvalidOperationException("cannot save") }.AddTo);
        Client().Ring("tea");
        Expect("tea", "tea", "tea");
        Contains("cannot save", new MessageQueue("till;poison").Peek(Patience).LastError);
    }

    public void An_asynchronous_operation_is_settled_by_its_end()
    {
        var audit = Shop().Create("audit");
        var attempts = 0;
        using var host = Host<AsyncTill>(
            item =>
            {
                Client<ITill>("audit").Ring(item);
                _ = ++attempts == 2 ? 0 : throw new InvalidOperationException("not yet");
            },
            host => host.AddServiceEndpoint(typeof(IAsyncTill), new WaypostBinding(), Address("till")));
        var client = Client<IAsyncTill>("till");
        client.EndRing(client.BeginRing("tea", _ => { }, ""));
        Expect("tea", "tea");
        AwaitCount("till", 0);
        Equal(1, audit.GetCount());
    }

    public void Closing_the_host_settles_the_running_call_and_leaves_the_next_uncharged()
    {
        var till = Shop().Create("till");
        Client().Ring("running");
        Client().Ring("waiting");
        using var mayEnd = new ManualResetEventSlim();
        var host = Host<Till>(_ => mayEnd.Wait());
        Expect("running");
        var listener = host.ChannelDispatchers[0].Listener;
        var closing = Task.Run(host.Close);
        Eventually(() => listener.State == CommunicationState.Closing);
        mayEnd.Set();
        True(closing.Wait(Patience));
        Equal(new[] { 0 }, till.GetAllMessages().Select(message => message.Attempts));
    }

    public void Poison_and_dead_letters_are_served_with_their_cause()
    {
        var shop = Shop();
        shop.Create("dead");
        shop.Create("unread");
        shop.Run("queue", "create", "till", "--retries", "0", "--retry-cycles", "0");
        Client<ITill>("unread", new WaypostBinding { TimeToLive = TimeSpan.FromMilliseconds(200), DeadLetterQueueName = "dead" }).Ring("late");
        using (Host<SingleTill>(_ => Record($"{Delivery.DeliveryStatus} {Delivery.DeliveryFailure}"), host => host.AddServiceEndpoint(typeof(ITill), new WaypostBinding(), Address("dead"))))
        {
            Expect("late", "NotDelivered ReceiveTimeout");
        }

        Client().Ring("bad");
        shop.Run("move", "till", "till;poison", "--all");
        using (Host<SingleTill>(prepare: host => host.AddServiceEndpoint(typeof(ITill), new WaypostBinding(), Address("till;poison"))))
        {
            Expect("bad");
            AwaitCount("till;poison", 0);
        }
    }

    public sealed class AsyncTill : IAsyncTill
    {
        public IAsyncResult BeginRing(string item, AsyncCallback callback, object state)
        {
            var ringing = Task.Factory.StartNew(_ => Till.Handle(item), state);
            ringing.ContinueWith(_ => callback(ringing));
            return ringing;
        }

        public void EndRing(IAsyncResult result) => ((Task)result).GetAwaiter().GetResult();
    }

    /// <summary>Stands for a database in the operation's transaction.</summary>
    private sealed class Voter(bool commits, Action<string> record) : IEnlistmentNotification
    {
        public void Prepare(PreparingEnlistment preparingEnlistment)
        {
            if (commits)
            {
                preparingEnlistment.Prepared();
            }
            else
            {
                preparingEnlistment.ForceRollback();
            }
        }

        public void Commit(Enlistment enlistment)
        {
            record("committed");
            enlistment.Done();
        }

        public void Rollback(Enlistment enlistment) => enlistment.Done();

        public void InDoubt(Enlistment enlistment) => enlistment.Done();
    }
}
