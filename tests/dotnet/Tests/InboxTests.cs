using System.Transactions;

namespace Tests;

public sealed class InboxTests : DatabaseFixture
{
    public void A_message_is_new_until_a_transaction_that_records_it_commits()
    {
        using var queue = Orders();
        using var other = MessageQueue.Create("other");
        var inbox = new Inbox(Database);
        new MessageQueue(@"FormatName:DIRECT=OS:.\private$\orders,DIRECT=OS:.\private$\other").Send(1);
        var answers = new List<bool>();
        foreach (var (commits, path) in new[] { (false, "orders"), (true, "orders"), (true, @"SHOP\private$\Orders"), (true, "other") })
        {
            InTransaction(commits, transaction => answers.Add(inbox.TryAdd(transaction, new MessageQueue(path).Peek())));
        }

        Equal(new[] { true, true, false, true }, answers);
    }

    public void A_receive_in_a_scope_passes_over_what_was_handled_and_never_settled()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        Inbox.Default = new(Database);
        queue.SendBatch([1, 2]);
        InScope(false, () => Equal(1, queue.Receive(Automatic).Body));
        InScope(true, () =>
        {
            Equal(1, queue.Receive(Automatic).Body);
            shop.Run("queue", "release", "orders");
        });
        Equal(2, queue.GetCount());
        InScope(true, () => Equal(2, queue.Receive(Automatic).Body));
        Equal(0, queue.GetCount());
    }

    public void A_scope_that_waits_after_a_repeat_leaves_the_database_to_other_writers()
    {
        using var queue = Orders();
        Inbox.Default = new(Database);
        queue.Send(1);
        InTransaction(true, transaction => Inbox.Default.TryAdd(transaction, queue.Peek()));
        InScope(false, () =>
        {
            Fails(MessageQueueErrorCode.IOTimeout, () => queue.Receive(TimeSpan.Zero, Automatic));
            using var outside = new TransactionScope(TransactionScopeOption.Suppress);
            Execute("INSERT INTO orders VALUES (1)");
        });
        Equal(0, queue.GetCount());
    }

    public void Only_an_outboxs_own_key_makes_another_message_a_repeat()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        shop.ForgetKeys();
        var inbox = new Inbox(Database);
        var answers = new List<bool>();
        foreach (var key in new[] { "outbox:17", $"outbox:{Guid.NewGuid():N}:0" })
        {
            Eventually(() =>
            {
                queue.Send(new Message(1) { IdempotencyKey = key });
                return queue.GetCount() == 2;
            });
            InTransaction(true, transaction => answers.AddRange(queue.ReceiveBatch(2, Patience).Select(message => inbox.TryAdd(transaction, message))));
        }

        Equal(new[] { true, true, true, false }, answers);
    }

    public void A_message_that_one_scope_gets_twice_survives_its_rollback()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        Inbox.Default = new(Database);
        queue.SendBatch([1, 2]);
        InScope(false, () =>
        {
            queue.Receive(Automatic);
            shop.Run("queue", "release", "orders");
            Equal(2, queue.Receive(Automatic).Body);
        });
        Equal(new[] { 1, 2 }, Bodies(queue));
    }

    public void An_operation_that_is_repeated_after_its_commit_runs_once_and_loses_no_send()
    {
        var shop = Shop();
        var (calls, told) = (shop.Create("calls"), shop.Create("told"));
        (Outbox.Default, Inbox.Default) = (NewOutbox(), new(Database));
        using var host = new ServiceHost(new Clerk(() => shop.Run("queue", "release", "calls"))) { Log = Log.Enqueue };
        host.AddServiceEndpoint(typeof(ISink<int>), "calls");
        host.Open();
        new ChannelFactory<ISink<int>>(new Endpoint("calls")).CreateChannel().Take(7);
        Eventually(() => calls.GetCount() == 0);
        True(Outbox.Default.Flush(Patience));
        Equal(new[] { 7 }, Execute("SELECT number FROM orders"));
        Equal(1, told.GetCount());
    }

    public void An_operation_with_an_inbox_cannot_send_without_an_outbox()
    {
        Shop().Create("told");
        Inbox.Default = new(Database);
        using var host = new ServiceHost(new Clerk(() => { })) { Log = Log.Enqueue };
        host.AddServiceEndpoint(typeof(ISink<int>), new Endpoint("calls") { ReceiveRetryCount = 0, MaxRetryCycles = 0 });
        host.Open();
        new ChannelFactory<ISink<int>>(new Endpoint("calls")).CreateChannel().Take(7);
        Contains("Waypost.Outbox", new MessageQueue("calls;poison").Receive(Patience).LastError);
        Equal(0, Execute("SELECT number FROM orders").Count);
    }

    public void Clean_up_keeps_the_record_of_a_message_that_is_still_in_its_queue()
    {
        using var queue = Orders();
        var inbox = new Inbox(Database) { Retention = TimeSpan.Zero };
        queue.Send(1);
        InTransaction(true, transaction => inbox.TryAdd(transaction, queue.Peek()));
        Equal(0, inbox.CleanUp());
        InTransaction(true, transaction => True(!inbox.TryAdd(transaction, queue.Peek())));

        inbox.Retention = TimeSpan.FromDays(1);
        queue.Receive();
        Equal(0, inbox.CleanUp());
        inbox.Retention = TimeSpan.Zero;
        inbox.CleanUp();
        Equal(new[] { 0 }, Execute("SELECT COUNT(*) FROM waypost_inbox"));
    }

    public void Dirty_reads_are_refused_and_the_message_stays()
    {
        using var queue = Orders();
        Inbox.Default = new(Database);
        queue.Send(1);
        using (new TransactionScope(TransactionScopeOption.Required, new TransactionOptions { IsolationLevel = IsolationLevel.ReadUncommitted }))
        {
            Contains("ReadUncommitted", Throws<InvalidOperationException>(() => queue.Receive(Automatic)).Message);
        }

        Equal(new[] { 1 }, Bodies(queue));
    }

    /// <summary><paramref name="beforeCommit"/> can end the call's lease, which to the node looks like a crash of the host.</summary>
    private sealed class Clerk(Action beforeCommit) : ISink<int>
    {
        [OperationBehavior(TransactionScopeRequired = true)]
        public void Take(int value)
        {
            Inbox.Default!.Database.ScopeConnection.Numbers($"INSERT INTO orders VALUES ({value})");
            new ChannelFactory<ISink<int>>(new Endpoint("told")).CreateChannel().Take(value);
            beforeCommit();
        }
    }
}
